"""The lines of a text file, whatever its encoding and line ends."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from typing import TypeAlias

from .._errors import FormatError
from .contents import Request, parsing
from .packing import read_blocks

Line: TypeAlias = tuple[int, str]  # its number, from 1, and its text without the line end

_MARKED = {rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32", rb"\xff\xfe|\xfe\xff": "utf-16", rb"([^\0]\0){2}": "utf-16-le"}
# As surrogateescape leaves bytes. word2vec cuts a long word at a count of bytes, which may be within a character.
_UNDECODED = re.compile("[\udc80-\udcff]")
_CUT = re.compile("[\udcc2-\udcf4][\udc80-\udcbf]{0,2}(?![^ \t])")


def mended(text: str, where: str, request: Request) -> str:
    """Of text that was decoded with surrogateescape."""
    if not _UNDECODED.search(text):
        return text
    rest = _CUT.sub("", text)
    if not _UNDECODED.search(rest) and (request.encoding or not rest.isascii()):
        request.warn(where, "has a word that is cut within a character, which is read as U+FFFD")
        return _CUT.sub("\ufffd", text)
    if request.encoding:
        raise FormatError(f"{where} is not in {request.encoding}; name the file's own with encoding= (--encoding)")
    request.warn(where, "is not UTF-8, so it is read as Windows-1252; name the file's own with encoding= (--encoding)")
    return text.encode(errors="surrogateescape").decode("cp1252", "replace")


def decoded_blocks(request: Request) -> Iterator[str]:
    blocks = read_blocks(request.path)
    first = next(blocks, b"")
    encoding = request.encoding or next((name for mark, name in _MARKED.items() if re.match(mark, first)), "utf-8")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("surrogateescape"), translate=True)
    with parsing(encoding):
        yield from map(decoder.decode, itertools.chain([first], blocks))
        yield decoder.decode(b"", final=True) + "\n"


def _check_length(length: int, longest: int, line: int) -> None:
    if length > longest:
        raise FormatError(f"what starts at line {line} is longer than the limit of {longest:,} characters")


def read_lines(request: Request, longest: int) -> Iterator[Line]:
    """Leaves out the empty ones."""
    first, pieces = 1, []
    for block in decoded_blocks(request):
        texts = block.split("\n")
        pieces.append(texts[0])
        _check_length(sum(map(len, pieces)), longest, first)
        if len(texts) > 1:
            texts[0], pieces = "".join(pieces), [texts.pop()]
            for number, text in itertools.compress(enumerate(texts, first), texts):
                if "\0" in text:
                    raise FormatError(f"line {number} is not text, and the file is in no binary format that is read")
                if not text.isascii():  # a byte order mark may be on any line, since files get joined
                    text = mended(text, f"line {number}", request).lstrip("\ufeff")
                yield number, text.rstrip("\x1a")
            first += len(texts)


def continuing(line: Line, lines: Iterator[Line], longest: int) -> Iterator[str]:
    """The text that follows a line, a line at a time, each with the line ends before it."""
    previous, length = line[0], len(line[1])
    for number, text in lines:
        length += number - previous + len(text)
        _check_length(length, longest, line[0])
        yield "\n" * (number - previous) + text
        previous = number
