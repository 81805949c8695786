"""The HIP extension module has the interface of the CUDA one."""

from ._cuda import *  # noqa: F403
