"""The official client, through the gateway, to real llama.cpp and real Ollama."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

COUNTING = ", ".join(map(str, range(1, 13)))


@pytest.fixture
def process(gateway, llamacpp, smol_gguf):
    if not Path("/proc/self/stat").exists():
        pytest.skip("reads processes from /proc")
    first = {"engine": "llamacpp", "model": smol_gguf, "context": 2048, "extra_args": llamacpp.extra_args}
    return gateway({"first": first, "second": {"engine": "ollama", "model": smol_gguf, "context": 2048}})


def processes():
    """The parent and arguments of each running process."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state not in "ZX":
                found[int(folder.name)] = (int(parent), (folder / "cmdline").read_text(errors="replace").split("\0"))
    return found


def descendants(pid):
    found, family = processes(), {pid: None}
    while more := {child: args for child, (parent, args) in found.items() if parent in family and child not in family}:
        family |= more
    return {child: args for child, args in family.items() if args}


def ask(process, name, tokens=6):
    messages = [{"role": "user", "content": f"Write a long story about the numbers {COUNTING}."}]
    options = {"max_tokens": tokens, "temperature": 0, "stream": True, "extra_body": {"ignore_eos": True}}
    return process.client.chat.completions.create(model=name, messages=messages, **options)


def answer(process, name):
    chunks = list(ask(process, name))
    assert {chunk.model for chunk in chunks} == {name} and chunks[-1].choices[0].finish_reason == "length"
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_two_engines_with_switches_and_no_request_lost(process, check_other_apis):
    assert answer(process, "first")
    check_other_apis(process, "first")
    seen = descendants(process.pid)
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(lambda name: answer(process, name), ["first", "second"] * 3))
    assert answer(process, "second")
    check_other_apis(process, "second")
    running = descendants(process.pid)
    assert any("runner" in args for args in running.values()) and not seen.keys() & running.keys()
    process.terminate()
    assert process.wait(60) == 0 and not (seen | running).keys() & processes().keys()


@pytest.mark.parametrize(("name", "mark"), [("first", "--metrics"), ("second", "runner")])
def test_killing_an_engine_mid_stream(process, name, mark):
    assert answer(process, name)
    (victim,) = (pid for pid, args in descendants(process.pid).items() if mark in args and "--port" in args)
    chunks = ask(process, name, 1500)
    next(chunks)
    os.kill(victim, signal.SIGKILL)
    with pytest.raises(openai.APIError, match="stopped before the reply was complete"):
        list(chunks)
    assert answer(process, name)
