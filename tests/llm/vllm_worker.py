"""vLLM's CPU worker with a known delay in place of the forward pass. It runs in vLLM's environment, not the tests'."""

import os
import time

import torch

# The one kernel that starting a worker calls. The wheel holds none for the CPU.
_library = torch.library.Library("_C", "FRAGMENT")
_library.define("init_cpu_memory_env(int[] nodes) -> ()")
_library.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")

from vllm.v1.outputs import ModelRunnerOutput  # noqa: E402
from vllm.v1.worker.cpu_worker import CPUWorker  # noqa: E402
from vllm.v1.worker.worker_base import CompilationTimes  # noqa: E402

PREFILL_S, DECODE_S = (float(os.environ[name]) / 1000 for name in ("PREFILL_MS", "DECODE_MS"))
SPECIAL, WORD = 1, 260  # in SmolLM2's vocabulary, <|im_start|> and " the"


class Worker(CPUWorker):
    """Of every ten tokens of a reply, the first five are special."""

    def compile_or_warm_up_model(self):
        self.prompt_lengths, self.due = {}, 0.0
        return CompilationTimes(0.0, 0.0)

    def execute_model(self, step):
        began, running = time.perf_counter(), step.scheduled_cached_reqs
        computed = dict(zip(running.req_ids, running.num_computed_tokens, strict=True))
        for new in step.scheduled_new_reqs:
            self.prompt_lengths[new.req_id], computed[new.req_id] = len(new.prefill_token_ids), new.num_computed_tokens
        tokens = {}
        for request, count in step.num_scheduled_tokens.items():
            place = computed[request] + count - self.prompt_lengths[request]
            tokens[request] = [] if place < 0 else [SPECIAL if place % 10 < 5 else WORD]
        if tokens:
            # Decoding keeps to deadlines, so that the scheduler's own time between steps does not add to the delay.
            self.due = began + PREFILL_S if step.scheduled_new_reqs else max(began, self.due + DECODE_S)
            time.sleep(max(0, self.due - time.perf_counter()))
        return ModelRunnerOutput(list(tokens), list(tokens.values()))
