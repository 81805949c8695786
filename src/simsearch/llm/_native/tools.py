"""For each tool: its command and data set, and the reading of its report."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._engines.adapter import Command, flags
from .._engines.settings import Engine
from .._engines.trtllm import QUIET, add_config, batch_tokens
from .._measure.load import Load
from .._measure.summary import STATISTICS
from .._server import Server
from .._workloads.build import Source
from .._workloads.spec import Prompt
from .._workloads.words import text_of

TITLES = {"vllm": "vllm bench serve", "sglang": "sglang.benchmark.server_traffic", "trtllm": "trtllm-bench"}
OLD_SGLANG_MODULE = "sglang.bench_serving"


@dataclass
class Job:
    program: str
    source: Source
    prompts: list[Prompt]
    load: Load
    scratch: Path

    @property
    def report(self) -> Path:
        return self.scratch / "report.json"


def vllm_command(job: Job, server: Server, tokenizer: str) -> Command:
    dataset = job.scratch / "prompts.jsonl"
    options = {
        "--backend": "openai",
        "--dataset-name": "custom",
        "--custom-output-len": -1,  # each line's own
        "--num-warmups": 0,
        "--ready-check-timeout-sec": 0,  # the check would put the first prompt in the cache
        "--percentile-metrics": "ttft,tpot,itl,e2el",
        "--metric-percentiles": "95,99,100",
        "--result-filename": job.report,
    }
    args = ["bench", "serve", *_traffic(job, server, tokenizer, dataset), *flags(options)]
    args += ["--skip-chat-template", "--disable-shuffle", "--save-result"]
    if job.source.workload.ignore_eos:
        args.append("--ignore-eos")
    if job.load.rate and job.load.arrival == "constant":
        args += ["--burstiness", "inf"]
    lines = [{"prompt": prompt.content, "output_tokens": prompt.output_tokens} for prompt in job.prompts]
    return Command([job.program, *args], {"VLLM_NO_USAGE_STATS": "1", **_key(server)}, {dataset: _jsonl(lines)})


def sglang_command(job: Job, server: Server, tokenizer: str) -> Command:
    dataset = job.scratch / "prompts.json"
    options = {
        "--backend": "sglang-oai",
        "--dataset-name": "sharegpt",
        "--warmup-requests": 0,
        "--output-file": job.report,
    }
    args = ["-m", TITLES["sglang"], *_traffic(job, server, tokenizer, dataset), *flags(options)]
    if not job.source.workload.ignore_eos:
        args.append("--disable-ignore-eos")
    # The tool takes a request's output length from the length of the answer in the file.
    lengths = {prompt.output_tokens for prompt in job.prompts}
    answers = {length: text_of(length, job.source.counter, "answer") for length in lengths}
    talks = [
        {
            "conversations": [
                {"from": "human", "value": prompt.content},
                {"from": "gpt", "value": answers[prompt.output_tokens]},
            ]
        }
        for prompt in job.prompts
    ]
    return Command([job.program, *args], _key(server), {dataset: json.dumps(talks)})


def trtllm_command(job: Job, engine: Engine) -> Command:
    dataset = job.scratch / "prompts.jsonl"
    model = {"--model": engine.model, "--model_path": engine.model if os.path.isdir(engine.model) else None}
    options = {
        "--dataset": dataset,
        "--report_json": job.report,
        "--warmup": job.load.warmup,
        "--concurrency": _cap(job.load),
        "--max_seq_len": engine.context,
        "--max_num_tokens": batch_tokens(engine),
        "--max_batch_size": engine.max_running,
        "--kv_cache_free_gpu_mem_fraction": engine.memory_fraction,
        "--tp": engine.tensor_parallel,
    }
    lines = [
        {"task_id": number, "prompt": prompt.content, "output_tokens": prompt.output_tokens}
        for number, prompt in enumerate(job.prompts)
    ]
    args = [job.program, *flags(model), "--workspace", str(job.scratch), "throughput", *flags(options), "--streaming"]
    command = Command([*args, *engine.extra_args], {**QUIET, **engine.env}, {dataset: _jsonl(lines)})
    add_config(command, engine, job.scratch, {})
    return command


def read_traffic(report: dict[str, Any], sent: int) -> dict[str, Any]:
    """vLLM's and SGLang's tools share an ancestor, and most of their keys."""
    figures = {
        "completed": report["completed"],
        "failed": sent - report["completed"],
        "duration_s": report["duration"],
        "input_tokens": report["total_input_tokens"],
        "output_tokens": report["total_output_tokens"],
        "requests_per_s": report["request_throughput"],
        "output_tokens_per_s": report["output_throughput"],
    }
    e2e = "e2el" if "mean_e2el_ms" in report else "e2e_latency"
    for ours, theirs in {"ttft": "ttft", "tpot": "tpot", "itl": "itl", "e2e": e2e}.items():
        found = [report.get(f"{statistic}_{theirs}_ms") for statistic in ("mean", "median", "p95", "p99", "p100")]
        # With no completed request the tools write zeros.
        figures[f"{ours}_ms"] = dict(zip(STATISTICS, found if report["completed"] else [None] * 5, strict=True))
    return figures


def read_trtllm(report: dict[str, Any], sent: int) -> dict[str, Any]:
    speed, requests, streaming = report["performance"], report["request_info"], report["streaming_metrics"]
    count = requests["num_requests"]

    def spread(percentiles: dict[str, float]) -> dict[str, float | None]:
        names = ("average", "p50", "p95", "p99", "maximum")
        return dict(zip(STATISTICS, map(percentiles.get, names), strict=True))

    return {
        "completed": count,
        "failed": sent - count,
        "duration_s": speed["total_latency_ms"] / 1000,
        "input_tokens": round(requests["avg_input_length"] * count),
        "output_tokens": round(requests["avg_output_length"] * count),
        "requests_per_s": speed["request_throughput_req_s"],
        "output_tokens_per_s": speed["system_output_throughput_tok_s"],
        "ttft_ms": spread(streaming["ttft_percentiles"]),
        "tpot_ms": spread(streaming["tpot_percentiles"]),
        "e2e_ms": spread(speed["request_latency_percentiles_ms"]),
    }


def _traffic(job: Job, server: Server, tokenizer: str, dataset: Path) -> list[str]:
    options = {
        "--base-url": server.url,
        "--model": tokenizer,  # both tools load files by this name, so it cannot be a served alias
        "--served-model-name": server.model,
        "--tokenizer": tokenizer,
        "--dataset-path": dataset,
        "--num-prompts": len(job.prompts),
        "--request-rate": job.load.rate,
        "--max-concurrency": _cap(job.load),
        "--seed": job.source.workload.seed,
        "--temperature": 0,
    }
    return [*flags(options), "--disable-tqdm"]


def _cap(load: Load) -> int | None:
    return min(filter(None, (load.concurrency, load.max_in_flight)), default=None)


def _key(server: Server) -> dict[str, str]:
    """Always set, so that the user's real OpenAI key is not sent to this server."""
    return {"OPENAI_API_KEY": server.api_key or "", "API_KEY": ""}


def _jsonl(lines: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(line) + "\n" for line in lines)
