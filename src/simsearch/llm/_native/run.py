"""Running an engine's own tool."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._engines.adapter import NO_TELEMETRY, Command
from .._engines.identify import Identity, identify, launched_precision
from .._engines.process import ProcessGroup, find_program
from .._engines.settings import Engine, hide_args
from .._engines.table import ADAPTERS
from .._errors import EngineError, SettingError, check_choice
from .._files import PathLike
from .._measure.confidence import rough_percentiles
from .._measure.load import Load
from .._measure.run import new_salt, note_death, read_early, read_late, serving, warm_up
from .._results import Result, new_result, settings_of
from .._server import Server, hide
from .._workloads.build import Source
from .._workloads.spec import Workload
from .._workloads.tokens import load_counter
from . import tools
from .tools import TITLES, Job

_log = logging.getLogger("simsearch.llm")


def native(
    target: Engine | Server,
    workload: Workload | None = None,
    load: Load | None = None,
    *,
    tool: str | None = None,
    executable: str | None = None,
    tool_args: Sequence[str] = (),
) -> Result:
    """Measures with the tool of the engine `tool`, by default the target's own. `executable` is that engine's."""
    workload, load = workload or Workload(), load or Load()
    if isinstance(target, Engine) and tool in (None, target.name):
        tool, executable = target.name, executable or target.executable
    check_choice("tool", tool, TITLES)
    assert tool is not None
    _check(tool, target, workload, load)
    program = _find_tool(tool, executable)
    settings = settings_of(target, workload, load) | {"tool_args": hide_args(tool_args)}
    source = read_early(workload)
    with tempfile.TemporaryDirectory(prefix="simsearch-llm-") as scratch:

        def job_for(source: Source) -> Job:
            prompts = source.prompts(source.requests, new_salt(load))
            if not all(isinstance(prompt.content, str) and not (prompt.tools or prompt.fields) for prompt in prompts):
                raise SettingError(
                    "workload", f"must be plain prompts for {TITLES[tool]}, without messages, tools or fields"
                )
            return Job(program, source, prompts, load, Path(scratch))

        if isinstance(target, Engine) and tool == "trtllm":
            job = job_for(source or Source(workload, load_counter(target.model)))
            report = _execute(tool, tools.trtllm_command(job, target), job, tool_args, None, target.log)
            version = report.get("engine", {}).get("version")
            identity = Identity("trtllm", version, target.model, target.model, launched_precision(target))
            result = new_result(None, identity, settings, TITLES[tool])
        else:
            with serving(target) as server:
                identity = identify(server)
                job = job_for(source or read_late(workload, server, identity))
                result = new_result(server, identity, settings, TITLES[tool])
                result["warnings"] += warm_up(server, identity, job.source, load)
                build = tools.vllm_command if tool == "vllm" else tools.sglang_command
                named = Server(server.url, identity.served_name, api_key=server.api_key)
                tokenizer = str(workload.tokenizer or identity.model).removesuffix("tokenizer.json") or "."
                report = _execute(tool, build(job, named, tokenizer), job, tool_args, server.api_key)
                note_death(server, result, suspected=True)
    return _finish(result, tool, report, job)


def _check(tool: str, target: Engine | Server, workload: Workload, load: Load) -> None:
    """As with engines, a setting that the tool lacks is an error."""
    if workload.kind == "trace":
        raise SettingError("workload", f"cannot be a trace for {TITLES[tool]}, which would not keep its times")
    lacking = {
        "duration": bool(workload.duration),
        "turns": bool(workload.turns),
        "repeats": load.repeats > 1,
        "api": workload.api != "completions",
        "extra_body": bool(workload.extra_body),
        "slo": bool(load.slo),
        "timeout": load.timeout != Load().timeout,
        "arrival": tool == "sglang" and load.arrival != "poisson",
        "rate": tool == "trtllm" and load.rate is not None,
        "ignore_eos": tool == "trtllm" and not workload.ignore_eos,
    }
    for setting in (setting for setting, used in lacking.items() if used):
        raise SettingError(
            setting, f"cannot be passed on to {TITLES[tool]}; give the tool's own flags as tool arguments"
        )
    if tool == "trtllm":
        if not isinstance(target, Engine) or target.name != "trtllm":
            raise SettingError("tool", "trtllm runs TensorRT-LLM in its own process, and cannot measure a server")
        ADAPTERS["trtllm"].check(target)


def _find_tool(tool: str, executable: str | None) -> str:
    """SGLang's and TensorRT-LLM's tools are found beside the engine's program, in its environment."""
    adapter = ADAPTERS[tool]
    program = find_program(executable or adapter.program, adapter.install)
    if tool == "vllm":
        return program
    folder = os.path.dirname(os.path.realpath(program))
    if tool == "trtllm":
        return find_program(os.path.join(folder, "trtllm-bench"), adapter.install)
    return shutil.which("python", path=folder) or shutil.which("python3", path=folder) or find_program("python3", "")


def _execute(
    tool: str, command: Command, job: Job, tool_args: Sequence[str], key: str | None, kept_log: PathLike | None = None
) -> dict[str, Any]:
    _log.info("Running %s", TITLES[tool])
    whole = Command([*command.args, *tool_args], NO_TELEMETRY | command.env, command.files)
    process = ProcessGroup(whole, job.scratch, kept_log)
    try:
        status = process.wait()
    finally:
        process.stop()
    log = hide(process.log_tail(), key)
    if status and TITLES["sglang"] in command.args and "No module named" in log and "sglang.benchmark" in log:
        older = [tools.OLD_SGLANG_MODULE if arg == TITLES["sglang"] else arg for arg in command.args]
        return _execute(tool, replace(command, args=older), job, tool_args, key)
    try:
        report = None if status else json.loads(job.report.read_text(), parse_constant=lambda _: None)
    except (OSError, ValueError):
        report = None
    if not isinstance(report, dict):
        raise EngineError(f"{TITLES[tool]} exited with status {status} and gave no result. Its log ends:\n{log}")
    return report


def _finish(result: Result, tool: str, report: dict[str, Any], job: Job) -> Result:
    try:
        result |= (tools.read_trtllm if tool == "trtllm" else tools.read_traffic)(report, len(job.prompts))
    except (KeyError, TypeError) as error:
        raise EngineError(f"the result of {TITLES[tool]} is in a form that is not known: {error!r}") from None
    result["server_ttft_ms"] = result["ttft_ms"]
    result["rough_percentiles"] = rough_percentiles(result)
    warnings = result["warnings"] + job.source.warnings_after(len(job.prompts))
    if result["failed"]:
        result["failures"] = {"unknown": result["failed"]}
        warnings.append(f"{result['failed']} of {len(job.prompts)} requests failed, or were left out by the tool.")
    elif result["output_tokens"] < (asked := sum(prompt.output_tokens for prompt in job.prompts)):
        warnings.append(f"Outputs were shorter than requested: {result['output_tokens']:,} tokens came of {asked:,}.")
    received = report.get("total_output_tokens_retokenized")  # SGLang's tool only
    if isinstance(received, int) and received < 0.9 * result["output_tokens"]:
        warnings.append(
            f"The tool credits {result['output_tokens']:,} output tokens, but the text it received has {received:,}. "
            "It credits the requested length when the server reports no usage."
        )
    if job.load.max_in_flight:
        warnings.append("This tool starts its clock after the cap on requests in flight, so that wait is left out.")
    if tool == "trtllm":
        warnings.append("trtllm-bench runs the engine in its own process, so these figures include no HTTP.")
    return result | {"warnings": warnings}
