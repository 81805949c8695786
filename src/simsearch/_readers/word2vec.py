"""word2vec's binary form: a line that counts rows and dimensions, then each word, a space and its float32s."""

import re

import numpy as np

from .._errors import FormatError
from .contents import Found, Request
from .lines import mended
from .packing import read_blocks

_COUNTS = re.compile(rb"([0-9]{1,15}) ([1-9][0-9]{0,7})\n")
# A word may be a space. word2vec ends each row with a line end, and gensim does not.
_WORD = re.compile(rb"\n?( (?= )|[^ ]{0,4096}) ")
_MOST_WORD_BYTES = 4098
_PRINTABLE = re.compile(rb"[\t-\r -~]*")
_LAST_NUMBER = re.compile(rb"[ \t][-+.,\deE]{1,40}\s{0,8}$")


def is_binary(start: bytes) -> bool:
    """The text form starts with the same line."""
    if not (counts := _COUNTS.match(start)) or not (word := _WORD.match(start, counts.end())):
        return False
    line = start[counts.end() :].partition(b"\n")[0]
    return not _PRINTABLE.fullmatch(start, word.end(), word.end() + 4 * int(counts[2])) and not _LAST_NUMBER.search(
        line
    )


def read(request: Request) -> Found:
    request.refuse_key()
    blocks = read_blocks(request.path)
    waiting = bytearray(next(blocks))
    count, dim = map(int, waiting[: (at := waiting.index(b"\n") + 1)].split())
    data, words, size = bytearray(), [], 4 * dim
    for row in range(count):
        while len(waiting) < at + _MOST_WORD_BYTES + size and (block := next(blocks, b"")):
            del waiting[:at]
            waiting += block
            at = 0
            request.progress(row)
        if not (word := _WORD.match(waiting, at)) or (at := word.end() + size) > len(waiting):
            raise FormatError(
                f"the file is truncated or damaged: line 1 promises {count:,} vectors, but it has {row:,}"
            )
        data += waiting[word.end() : at]
        if request.labels:
            words.append(mended(word[1].decode(request.encoding or "utf-8", "surrogateescape"), f"row {row}", request))
    if waiting[at:].strip() or any(block.strip() for block in blocks):
        raise FormatError(
            f"line 1 promises {count:,} vectors of {dim:,} float32 values, but the file goes on after them"
        )
    return Found(np.frombuffer(data, "<f4").reshape(count, dim), {"word": words} if request.labels else {})
