"""Puts SmolLM2-135M-Instruct into a folder, as published and as a Q8_0 GGUF. Needs Ollama and llama.cpp on PATH."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


def convert(source, target):
    """Ollama's importer is the one GGUF converter that needs no PyTorch; its largest blob is the model in f16."""
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        env = {**os.environ, "HOME": scratch, "OLLAMA_MODELS": f"{scratch}/store"}
        env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        Path(scratch, "Modelfile").write_text(f"FROM {source}\n")
        quiet = {"env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen(["ollama", "serve"], **quiet)
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(["ollama", "list"], **quiet).returncode and time.monotonic() < deadline:
                time.sleep(0.2)
            run(["ollama", "create", "smol", "-f", f"{scratch}/Modelfile"], env)
        finally:
            server.terminate()
            server.wait()
        f16 = max(Path(scratch, "store", "blobs").iterdir(), key=lambda blob: blob.stat().st_size)
        run(["llama-quantize", str(f16), f"{target}.part", "Q8_0"], env)
        os.replace(f"{target}.part", target)


def run(command, env):
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    if not (folder / "smol-Q8_0.gguf").exists():
        for name in FILES:
            hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name, local_dir=folder / "smol")
        convert(folder / "smol", folder / "smol-Q8_0.gguf")
