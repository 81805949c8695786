"""One corpus, searched on several GPUs or machines through Ray."""

from .._extras import needs_extra as _needs_extra

with _needs_extra("ray", "simsearch.ray"):
    from ._sharded import ShardedIndex

__all__ = ["ShardedIndex"]
