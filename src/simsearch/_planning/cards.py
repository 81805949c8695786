"""The default profile's GPU rates, carried over from the card that they were measured on to another."""

from typing import NamedTuple

from .._devices.card import Card
from .cost import Profile, Rates

MEASURED_ON = Card("NVIDIA H100", 9, 0, 132, 1_980_000, 2_619_000, 5120, 2)
MEASURED_LINK = 63.0  # PCIe 5 x16
# The part of each rate that this resource accounts for there. It is the limit only on a card that has much less of it.
_FLOAT64_IN_HITS, _LINK_IN_QUERIES = 0.08, 0.4


class Speeds(NamedTuple):
    """For each nanosecond: bytes, or multiply-adds."""

    memory: float
    link: float
    float32: float
    float64: float
    floats: float
    int8: float


def _products(card: Card) -> tuple[int, int, int]:
    """For each multiprocessor and tick: float32's peak, and what our scans of floats and of int8 reach."""
    if card.architecture:  # dot instructions; ROCm counts RDNA's compute units in pairs
        return (128, 94, 512) if card.major >= 10 else (64, 47, 256)
    if card.major < 8:  # dp4a
        return 64, 47, 256
    if card.major == 9:  # wgmma
        return 128, 270, 2250
    # mma.sync, whose tensor cores are twice as wide or more on the cards for data centres. Only there does
    # TF32 outrun float32.
    if (card.major, card.minor) == (8, 0):
        return 64, 135, 780
    return (128, 270, 780) if card.major == 10 else (128, 94, 550)


def speeds(card: Card, link: float | None) -> Speeds:
    # ROCm gives an eighth of the clock of GDDR6, which no card with a wide bus has.
    transfers = 16 if card.architecture and card.bus_bits < 1024 and card.memory_clock < 1_500_000 else 2
    memory = card.memory_clock * 1e-6 * transfers * card.bus_bits / 8
    # Makers give a card a link of about a fortieth of its memory's speed, and none slower than PCIe 3 x16. Beyond the
    # measured link, the host's copy into pinned memory is the limit.
    link = min(link or max(memory / 40, 15.75), MEASURED_LINK)
    float32, floats, int8 = (card.multiprocessors * card.clock * 1e-6 * each for each in _products(card))
    return Speeds(memory, link, float32, float32 / max(1, card.float64_ratio), floats, int8)


def carried_over(profile: Profile, card: Card, link: float | None) -> Profile:
    """link: its speed, if that is known. A card that does not report its figures keeps the profile's."""
    own = speeds(card, link)
    if not all(own):
        return profile
    slower = Speeds(*(there / here for there, here in zip(speeds(MEASURED_ON, MEASURED_LINK), own, strict=True)))

    def scaled(route: str, rates: Rates) -> Rates:
        queries_are_there = route in ("floats", "sketching")
        return rates._replace(
            query=rates.query * (slower.memory if queries_are_there else max(1, _LINK_IN_QUERIES * slower.link)),
            hit=rates.hit * max(slower.memory, _FLOAT64_IN_HITS * slower.float64),
            read=rates.read * (slower.link if route.startswith("streamed") else slower.memory),
            multiply=rates.multiply * (slower.floats if route.endswith("floats") else slower.int8),
        )

    gpu = {route: scaled(route, rates) for route, rates in profile.gpu.items()}
    return profile._replace(gpu=gpu, upload=profile.upload * slower.link)
