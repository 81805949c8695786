"""Stands in for the programs of vLLM and TensorRT-LLM, which need a GPU: `stand_in.py PROGRAM ARGUMENTS…`.

The flags, request fields, metric names and report keys were checked against the source of vLLM 0.35 (entrypoints/,
benchmarks/) and TensorRT-LLM (commands/, serve/openai_protocol.py, bench/). An unknown flag is an error.
A model's name can ask for trouble: "crash", "hang" or "stubborn". STAND_IN holds the fake server's behaviour, and each
start appends a line to the file STAND_IN_LOG.
"""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

TRTLLM_FIELDS = ["model", "prompt", "messages", "max_tokens", "temperature", "stream", "stream_options", "ignore_eos"]


def parse(argv, *, words=(), text=(), whole=(), real=(), switches=()):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in words:
        parser.add_argument(name)
    for names, kind in ((text, str), (whole, int), (real, float)):
        for name in names:
            parser.add_argument(name, type=kind)
    for name in switches:
        parser.add_argument(name, action="store_true")
    return parser.parse_args(argv)


def note(args, **more):
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        env = {name: value for name, value in os.environ.items() if "USAGE_STATS" in name or name == "OPENAI_API_KEY"}
        print(json.dumps({**vars(args), "pid": os.getpid(), "env": env, **more}), file=log)


def serve(args, behaviour, **more):
    if "stubborn" in args.model:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Like a real engine it has a worker process, and this one outlasts a polite request to stop.
    worker = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 300"])
    note(args, worker=worker.pid, **more)
    print(f"starting \x1b[2Jwith {sys.argv[2:]} and {os.environ.get('VLLM_API_KEY')}", flush=True)
    if "crash" in args.model:
        sys.exit(f"loading weights with key {os.environ.get('VLLM_API_KEY')}\nCUDA out of memory")
    if "hang" in args.model:
        print("compiling kernels")
        time.sleep(300)
    import fake_server

    asyncio.run(fake_server.serve(args.port, **behaviour | json.loads(os.environ.get("STAND_IN", "{}"))))


def vllm_serve(argv):
    args = parse(
        argv,
        words=["model"],
        text=["--host", "--dtype", "--hf-token"],
        whole=["--port", "--max-model-len", "--max-num-seqs", "--tensor-parallel-size"],
        real=["--gpu-memory-utilization"],
        switches=["--enable-prompt-tokens-details", "--enable-prefix-caching", "--no-enable-prefix-caching"],
    )
    page = "".join(
        f'vllm:{name}{{engine="0",model_name="m"}} {value}\n'
        for name, value in (("num_requests_waiting", 3), ("num_requests_running", 2), ("kv_cache_usage_perc", 0.25))
    )
    key = os.environ.get("VLLM_API_KEY")
    serve(args, {"owner": "vllm", "model": args.model, "api_key": key, "metrics": {"/metrics": page}})


def trtllm_serve(argv):
    args = parse(
        argv,
        words=["model"],
        text=["--host", "--extra_llm_api_options"],
        whole=["--port", "--max_seq_len", "--max_num_tokens", "--max_batch_size", "--tp_size"],
        real=["--kv_cache_free_gpu_memory_fraction"],
    )
    config = json.loads(Path(args.extra_llm_api_options).read_text())
    page = "trtllm_num_requests_waiting 3\ntrtllm_num_requests_running 2\ntrtllm_kv_cache_utilization 0.25\n"
    measured = config.get("return_perf_metrics") and config.get("enable_iter_perf_stats")
    behaviour = {"owner": "tensorrt_llm", "model": Path(args.model).name, "fields": TRTLLM_FIELDS}
    behaviour |= {"running_usage": True, "metrics": {"/prometheus/metrics": page} if measured else None}
    serve(args, behaviour, config=config)


def dataset(path):
    lines = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return lines, sum(len(line["prompt"].split()) for line in lines), sum(line["output_tokens"] for line in lines)


def vllm_bench(argv):
    names = "backend base-url model served-model-name tokenizer dataset-name dataset-path result-filename"
    args = parse(
        argv,
        text=[f"--{name}" for name in [*names.split(), "percentile-metrics", "metric-percentiles"]],
        whole=["--num-prompts", "--max-concurrency", "--seed", "--custom-output-len", "--num-warmups"],
        real=["--request-rate", "--burstiness", "--temperature", "--ready-check-timeout-sec"],
        switches=["--disable-tqdm", "--skip-chat-template", "--disable-shuffle", "--save-result", "--ignore-eos"],
    )
    lines, tokens_in, tokens_out = dataset(args.dataset_path)
    note(args, lines=lines)
    report = {"duration": 2.0, "completed": len(lines), "failed": 0, "total_input_tokens": tokens_in}
    report |= {"total_output_tokens": tokens_out, "request_throughput": len(lines) / 2}
    report |= {"output_throughput": tokens_out / 2, "request_rate": "inf"}
    for scale, metric in enumerate(args.percentile_metrics.split(","), 1):
        report |= {f"mean_{metric}_ms": 55 * scale, f"median_{metric}_ms": 50 * scale}
        report |= {f"p{share}_{metric}_ms": int(share) * scale for share in args.metric_percentiles.split(",")}
    if args.save_result:
        Path(args.result_filename).write_text(json.dumps(report))


def trtllm_bench(argv):
    cut = argv.index("throughput")
    common = parse(argv[:cut], text=["--model", "--model_path", "--workspace"])
    args = parse(
        argv[cut + 1 :],
        text=["--dataset", "--report_json", "--extra_llm_api_options"],
        whole=["--warmup", "--concurrency", "--max_seq_len", "--max_num_tokens", "--max_batch_size", "--tp"],
        real=["--kv_cache_free_gpu_mem_fraction"],
        switches=["--streaming"],
    )
    lines, tokens_in, tokens_out = dataset(args.dataset)
    note(args, **vars(common), task_ids=[line["task_id"] for line in lines])
    count = len(lines)

    def spread(scale):
        figures = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "minimum": 1, "maximum": 100, "average": 55}
        return {name: figure * scale for name, figure in figures.items()}

    lengths = {"avg_input_length": tokens_in / count, "avg_output_length": tokens_out / count}
    speeds = {"request_throughput_req_s": count / 2, "system_output_throughput_tok_s": tokens_out / 2}
    report = {
        "engine": {"model": common.model, "version": "1.2.1"},
        "request_info": {"num_requests": count, **lengths},
        "performance": {"total_latency_ms": 2000.0, **speeds, "request_latency_percentiles_ms": spread(4)},
    }
    if args.streaming:
        report["streaming_metrics"] = {"avg_ttft_ms": 55, "ttft_percentiles": spread(1), "tpot_percentiles": spread(2)}
    Path(args.report_json).write_text(json.dumps(report))


if __name__ == "__main__":
    programs = {
        ("vllm", "serve"): vllm_serve,
        ("vllm", "bench", "serve"): vllm_bench,
        ("trtllm-serve",): trtllm_serve,
        ("trtllm-bench",): trtllm_bench,
    }
    (start,) = (start for start in programs if tuple(sys.argv[1 : 1 + len(start)]) == start)
    programs[start](sys.argv[1 + len(start) :])
