"""What a GPU reports of itself."""

from typing import NamedTuple


class Card(NamedTuple):
    """A figure that it does not report is 0."""

    name: str
    major: int
    minor: int
    multiprocessors: int
    clock: int  # kHz
    memory_clock: int  # kHz
    bus_bits: int
    float64_ratio: int  # how many times as fast float32 arithmetic is
    architecture: str = ""  # of an AMD card, with its features, as in "gfx90a:sramecc+:xnack-"
    pci_address: str = ""

    def may_run(self, built_for: str) -> bool:
        """ROCm can crash at a launch that it has no code for. CUDA returns an error, and is left to."""
        return not self.architecture or any(map(self._runs, built_for.split()))

    def _runs(self, target: str) -> bool:
        (own, *has), (name, *needs) = self.architecture.split(":"), target.split(":")
        if name in ("native", "amdgcnspirv"):  # which do not say
            return True
        family = name.removesuffix("-generic").replace("-", "")
        return (own == name or (name != family and own.startswith(family))) and set(needs) <= set(has)
