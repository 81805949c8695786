"""What to launch: which weights, how many requests at once, and what of the model stays in RAM.

The requests that it runs never fall with more users or memory, nor rise with a longer context.
"""

from dataclasses import dataclass

from .._models.layers import Size
from .machine import Machine

GGUF_ENGINES = ("llamacpp", "ollama")
TIGHT = 0.9  # of the usable memory, beyond which one request leaves an engine no slack
_LEAST_ADVISED = "q4_k_m"
_CACHE_BEFORE_EXPERTS = 0.25  # of the usable memory


@dataclass(frozen=True)
class Need:
    context: int
    typical: int
    concurrent: int
    shared_prefix: bool
    kv_dtype: str


@dataclass(frozen=True)
class Fit:
    """These weights on this machine. `cards` is more than 1 only under tensor parallelism."""

    size: Size
    machine: Machine
    need: Need
    cards: int = 1

    @property
    def spare_bytes(self) -> int:
        return max(0, self.machine.usable - self.size.weight_bytes)

    @property
    def share_alone(self) -> float:
        """Of the usable memory, with one request."""
        return (self.size.weight_bytes + self.request_bytes(self.need.context)) / max(1, self.machine.usable)

    def request_bytes(self, tokens: int) -> int:
        return self.size.request_bytes(tokens, self.need.kv_dtype, self.cards)

    def room(self, tokens: int) -> int:
        """Requests of this length. An engine does not start unless it can hold one of the longest."""
        return self.spare_bytes // self.request_bytes(tokens) if self.share_alone <= 1 else 0


@dataclass
class Split:
    gpu_layers: int  # as llama.cpp counts them: the output, and then layers from the last
    cpu_expert_layers: int  # the first layers, whose experts are in RAM
    gpu_bytes: float = 0
    ram_bytes: float = 0
    ram_read_bytes: float = 0  # for each token


@dataclass
class Deployment:
    fit: Fit
    running: int
    split: Split | None = None

    @property
    def has_flags(self) -> bool:
        """Without them llama.cpp finds a split itself. Ours would put the experts that stay on the last card alone."""
        uneven = self.split and self.split.cpu_expert_layers and self.fit.machine.gpus > 1
        return bool(self.split and self.fit.size.layered and not uneven)


def deploy(engine: str, fit: Fit) -> Deployment:
    size, machine, need = fit.size, fit.machine, fit.need
    if engine not in GGUF_ENGINES:
        return Deployment(fit, need.concurrent)  # a paged cache is shared by use, and admits what fits by itself
    # Each of llama.cpp's slots holds a whole context. The weights are the finest that leave a slot for everyone.
    options = [Fit(form, machine, need) for form in _forms(size)]
    roomy = (
        option for option in options if option.share_alone <= TIGHT and option.room(need.context) >= need.concurrent
    )
    fit = next(roomy, options[-1])
    slots = max(1, fit.room(need.context))
    if machine.gpus and any(layer.expert_bytes for layer in size.layers):
        # Experts in RAM cost little, as a token reads few of them. A dense layer there would cost more than a queue.
        slots = max(slots, int(_CACHE_BEFORE_EXPERTS * machine.usable / fit.request_bytes(need.context)))
    deployment = Deployment(fit, min(need.concurrent, slots))
    if machine.gpus and deployment.running > fit.room(need.context):
        deployment.split = _split(fit, deployment.running)
    return deployment


def _forms(size: Size) -> list[Size]:
    """The GGUF files to choose from, finest first. One that is larger than the model itself would gain nothing."""
    if size.gguf or not size.forms:
        return [size]
    names = [form.precision for form in size.forms]
    advised = size.forms[: names.index(_LEAST_ADVISED) + 1] if _LEAST_ADVISED in names else size.forms
    return [form for form in advised if form.weight_bytes <= 1.01 * size.weight_bytes] or advised[-1:]


def _split(fit: Fit, slots: int) -> Split:
    """Moves the least to RAM: first experts, layer by layer, and then whole layers with their cache."""
    size, depth = fit.size, len(fit.size.layers)
    caches = [slots * layer.cache.bytes(fit.need.context, fit.need.kv_dtype) for layer in size.layers]
    # llama.cpp always looks embeddings up in RAM.
    split = Split(depth + 1, 0, size.weight_bytes - size.idle_bytes + sum(caches), size.idle_bytes)

    def move(held: float, read: float) -> None:
        split.gpu_bytes = max(0, split.gpu_bytes - held)
        split.ram_bytes += held
        split.ram_read_bytes += read

    for number, layer in enumerate(size.layers, 1):
        if layer.expert_bytes and split.gpu_bytes > fit.machine.usable:
            move(layer.expert_bytes, layer.expert_bytes * size.active_share)
            split.cpu_expert_layers = number
    for weights, cache in zip(
        [*(layer.dense_bytes for layer in size.layers), size.output_bytes], [*caches, 0], strict=True
    ):
        if split.gpu_bytes > fit.machine.usable:
            move(weights + cache, weights)
            split.gpu_layers -= 1
    return split
