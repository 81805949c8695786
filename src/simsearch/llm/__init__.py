"""Measures LLM serving engines under one workload and one clock. Needs the `llm` extra."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._errors import EngineError, HarnessError
from ._errors import missing_extra as _missing_extra

if _TYPE_CHECKING:
    from ._advice.advise import advise
    from ._engines.launch import launch
    from ._engines.settings import Engine
    from ._engines.table import launch_command
    from ._experiments.study import study
    from ._experiments.sweep import find_max_rate, sweep
    from ._gateway.app import serve_gateway
    from ._gateway.switch import measure_switch
    from ._measure.load import Load
    from ._measure.run import run
    from ._native.run import native
    from ._report.page import report
    from ._results import load_results
    from ._server import Server
    from ._workloads.spec import Workload

__all__ = [
    "Engine",
    "EngineError",
    "HarnessError",
    "Load",
    "Server",
    "Workload",
    "advise",
    "find_max_rate",
    "launch",
    "launch_command",
    "load_results",
    "measure_switch",
    "native",
    "report",
    "run",
    "serve_gateway",
    "study",
    "sweep",
]

# Loaded on first use, so that without the extra the command line can still say what to install.
_HOMES = {
    "Engine": "_engines.settings",
    "Load": "_measure.load",
    "Server": "_server",
    "Workload": "_workloads.spec",
    "advise": "_advice.advise",
    "find_max_rate": "_experiments.sweep",
    "launch": "_engines.launch",
    "launch_command": "_engines.table",
    "load_results": "_results",
    "measure_switch": "_gateway.switch",
    "native": "_native.run",
    "report": "_report.page",
    "run": "_measure.run",
    "serve_gateway": "_gateway.app",
    "study": "_experiments.study",
    "sweep": "_experiments.sweep",
}

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(_import_module(f".{_HOMES[name]}", __name__), name)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(_missing_extra(error), name=error.name) from None

    def __dir__() -> list[str]:
        return list(__all__)
