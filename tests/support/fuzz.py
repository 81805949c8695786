"""`python fuzz.py FILE ROUNDS` reads mutations of a file, and dies at one that passes a limit, leaving it in FILE."""

import contextlib
import random
import resource
import signal
import sys
import warnings
from pathlib import Path

from simsearch import FormatError, read_vectors

SECONDS, MEGABYTES = 3, 300  # of processor time for each input, and of memory above that of reading the clean file
PIECES = [
    b"\xff" * 8,
    b"\0" * 4,
    b"\x7f",
    b"1e999",
    b"9" * 30,
    b"nan",
    b"null",
    *(bytes([c]) for c in b'\n\t ,;"[]{}#-.0'),
]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(min(len(data), chance.choice([16, 150, len(data)])) or 1)
        piece = chance.choice([*PIECES, chance.randbytes(1), chance.randbytes(2), b"", data[at : at + 40]])
        data[at : at + chance.choice([0, len(piece), len(piece), 9])] = piece
    return bytes(data)


def stretched(data, chance):
    """With a few short runs repeated thousands of times, which shows up work that is worse than linear."""
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        piece = chance.choice([data[at : at + chance.randint(1, 8)], *PIECES, b"(", b")", b"|", b"#\n", b"[0.5],"])
        data = data[:at] + piece * (20_000 // (len(piece) or 1)) + data[at:]
    return data


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main(path, rounds):
    warnings.simplefilter("ignore")
    data, chance = path.read_bytes(), random.Random(path.name)
    read_vectors(path)
    most = peak() + MEGABYTES
    room = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**32
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    for _ in range(rounds):
        path.write_bytes((stretched if chance.random() < 0.05 else mutated)(data, chance))
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        with contextlib.suppress(FormatError):
            vectors, labels = read_vectors(path, return_labels=True)
            assert len(vectors.tobytes()) == vectors.nbytes and (labels is None or len(labels) == len(vectors))
        assert peak() < most, f"{peak():.0f} MB"
    signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
