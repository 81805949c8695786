"""Saving and loading, through crashes, full disks and damaged files."""

import errno
import io
import os
import pickle
import struct
import tracemalloc
import zlib
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
from corpora import draw, gaussian
from hypothesis import given, settings
from hypothesis import strategies as st
from machine import run_python
from oracle import METRICS, check_top_k, same_bits

from simsearch import FormatError, Index
from simsearch._store import sections

VERSION_1 = Path(__file__).with_name("version-1.simsearch")

VERSION_2 = Path(__file__).with_name("version-2.simsearch")
JSON_PIECES = [b"null", b"1", b"-", b"1.5", b"true", b'""', b"[", b"]", b"[]", b"{}", b",", b"9" * 30]
BOTH_VERSIONS = pytest.mark.parametrize("saved", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])


def version_1_vectors():
    return ((np.arange(40 * 6).reshape(40, 6) ** 2 * 37 % 101 - 40) / 8).astype(np.float16)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_version_1_file_opens_whole(device, mmap):
    index, x = Index.load(VERSION_1, mmap=mmap, verify=True, device=device), version_1_vectors()
    ids = 100 - 3 * np.arange(1, 40)  # id 100 was removed before it was saved
    assert (index.metric, index.dim, index.metadata, index.ids.tolist()) == ("l2", 6, b"version 1", ids.tolist())
    same_bits([index.get(ids)], [x[1:]])
    check_top_k(index.search(x, 3), x, x[1:], 3, "l2", ids=ids)
    assert index.add(x[0]).tolist() == [101]


def version_2_attributes():
    return {
        "count": [-(2**63), None, 2**63 - 1] * 2,
        "price": [0.5, -np.inf, None] * 2,
        "new": [True, None, False] * 2,
        "name": ["a", "ü\ud800", None] * 2,
        "made": [datetime(1960, 1, 2, 3, 4, 5, 6), None, None] * 2,
        "sent": [None, datetime(2024, 1, 1, tzinfo=timezone.utc), None] * 2,
        "tags": [["x", "y"], [], None] * 2,
        "codes": [[7], None, [1, 1]] * 2,
        "unset": [None] * 6,
    }


@pytest.mark.parametrize("mmap", [False, True])
def test_a_version_2_file_opens_whole(device, mmap):
    index, x, ids = (
        Index.load(VERSION_2, mmap=mmap, verify=True, device=device),
        version_1_vectors()[:6],
        9 - np.arange(6),
    )
    assert (index.metric, index.dim, index.metadata, index.ids.tolist()) == ("dot", 6, b"version 2", ids.tolist())
    assert index.get_attributes(ids) == version_2_attributes()
    check_top_k(index.search(x, 3, where={"tags": {"$ne": "x"}}), x, x, 3, "dot", np.arange(6) % 3 > 0, ids)
    assert index.add(x[0], attributes={"name": ["a"]}).tolist() == [10] and index.count({"name": "a"}) == 3


def test_a_pickle_of_version_1_opens_whole():
    index = pickle.loads(VERSION_1.with_suffix(".pickle").read_bytes())
    assert (index.metadata, len(index)) == (b"version 1", 39)
    same_bits(index.search(version_1_vectors()), Index.load(VERSION_1).search(version_1_vectors()))


def with_sections(change):
    """The file of version 2, with other sections and good checksums."""
    with VERSION_2.open("rb") as file:
        reader, out = sections.Reader(file, False), io.BytesIO()
        parts = {name: bytearray(reader.read(name)) for name in reader._sections}
    change(parts)
    sections.write_sections(out, reader.header, {name: [part] for name, part in parts.items()})
    return bytearray(out.getvalue())


def test_a_later_section_is_passed_over_only_if_it_says_so(tmp_path):
    data = with_sections(lambda parts: parts.update(later=b"something"))
    with pytest.raises(FormatError, match=r"section 'later'.*upgrade"):
        load_bytes(data, tmp_path)
    data[data.index(b"later") + 28] = 1
    struct.pack_into("<I", data, 52, zlib.crc32(data[128 : 128 + 320]))
    struct.pack_into("<I", data, 124, zlib.crc32(data[:124]))
    assert load_bytes(data, tmp_path).get_attributes(range(9, 3, -1)) == version_2_attributes()


@settings(max_examples=25 * settings().max_examples)
@given(
    name=st.sampled_from(["keys", "attributes", "attributes", "ids", "centre", "terms", "codes", "vectors"]),
    edits=st.lists(
        st.tuples(st.integers(0, 999), st.integers(0, 8), st.binary(max_size=8) | st.sampled_from(JSON_PIECES)),
        max_size=3,
    ),
    mmap=st.booleans(),
)
def test_fuzzed_sections_with_good_checksums_are_refused_or_work(name, edits, mmap, tmp_path):
    def edit(parts):
        for at, size, replacement in edits:
            at %= len(parts[name]) + 1
            parts[name][at : at + (size if name == "attributes" or size == 8 else len(replacement))] = replacement

    try:
        index = load_bytes(with_sections(edit), tmp_path, mmap=mmap)
    except FormatError:
        return
    held = index.get_attributes(index.ids)
    assert pickle.loads(pickle.dumps(index)).get_attributes(index.ids) == held
    for column, values in held.items():
        assert index.count({column: {"$exists": False}}) == values.count(None)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8", "uint8"])
def test_a_file_saved_on_one_device_opens_on_another(device, metric, dtype, tmp_path):
    q, x = (np.abs(np.round(9 * part)) for part in draw("gaussian", 2, 60, 19))
    index = Index(x, dtype=dtype, metric=metric, device=device)
    index.save(tmp_path / "index", metadata=b"\0labels")
    for other in (Index.load(tmp_path / "index", device="cpu"), Index.load(str(tmp_path / "index"), device=device)):
        same_bits(other.search(q), index.search(q))
        assert pickle.loads(pickle.dumps(other)).metadata == b"\0labels" and other.get(0).dtype == index.get(0).dtype


@pytest.mark.parametrize(
    "index", [Index(), Index(dim=3, dtype="float16"), Index(np.ones((2, 70_000), np.int8))], ids=repr
)
def test_indexes_without_a_sketch(index, tmp_path):
    index.save(tmp_path / "index")
    loaded = Index.load(tmp_path / "index", mmap=True)
    assert (loaded.dim, len(loaded)) == (index.dim, len(index))
    row = np.full(index.dim or 5, 0.1 if index.dim == 3 else -1)
    assert loaded.add(row).tolist() == loaded.search(row, 1).ids.tolist() == [len(index)]


def test_saving_over_the_mapped_file_or_through_a_link(tmp_path):
    x, path, link = gaussian(500, 16), tmp_path / "index", tmp_path / "link"
    Index(x).save(path)
    path.chmod(0o640)
    link.symlink_to(path)
    mapped, on_disk = Index.load(path, mmap=True), path.read_bytes()
    mapped.upsert(x[9], ids=[0])
    mapped.remove(range(100, 400))
    assert path.read_bytes() == on_disk
    mapped.save(link)
    same_bits(mapped.search(x[:20]), Index.load(path).search(x[:20]))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640 and len(os.listdir(tmp_path)) == 2


def test_a_mapped_index_reads_the_sketch_and_few_vectors(tmp_path):
    Index(gaussian(60_000, 512)).save(tmp_path / "index")
    touched = run_python(f"""
        import re
        def resident():
            return int(re.search(r"VmRSS:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
        simsearch.Index(np.ones((9, 512))).search(np.ones(512))
        before = resident()
        index = simsearch.Index.load({str(tmp_path / "index")!r}, mmap=True, device="cpu")
        print(resident() - before)
    """)
    assert int(touched) < 0.4 * 60_000 * 512 * 4


def test_a_process_killed_during_save_leaves_a_whole_file(tmp_path):
    """Each child is killed a hundredth further through the lines that a save runs."""
    outcomes = run_python(f"""
        import os, signal, sys
        simsearch.Index
        from simsearch._store import file
        file.PIECE_BYTES = 40_000
        path = {str(tmp_path / "index")!r}
        old, new = (simsearch.Index(np.full((rows, 64), rows, np.float32), device="cpu") for rows in (10, 1500))

        def save(killed_at):
            lines = 0
            def trace(frame, event, argument):
                nonlocal lines
                lines += event == "line"
                if lines == killed_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                return trace if frame.f_code.co_filename.endswith(("_atomic.py", "file.py", "sections.py")) else None
            sys.settrace(trace)
            new.save(path)
            sys.settrace(None)
            return lines

        old.save(path)
        total = save(-1)
        for moment in range(1, 101):
            old.save(path)
            if (child := os.fork()) == 0:
                save(total * moment // 100)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            loaded = simsearch.Index.load(path)
            assert (loaded.get(loaded.ids) == len(loaded)).all()
            print(len(loaded))
    """).split()
    assert len(outcomes) == 100 and set(outcomes) == {"10", "1500"}


def test_a_disk_that_fills_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "index"
    Index(gaussian(5, 8)).save(path)
    old = path.read_bytes()
    run_python(f"""
        import resource, pytest
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with pytest.raises(OSError):
            simsearch.Index(np.ones((5000, 8))).save({str(path)!r})
    """)

    def full(descriptor):  # some file systems say so only now
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        Index(gaussian(9, 8)).save(path)
    assert path.read_bytes() == old and os.listdir(tmp_path) == ["index"]


def load_bytes(data, folder, **options):
    (folder / "index").unlink(missing_ok=True)
    (folder / "index").write_bytes(data)
    return Index.load(folder / "index", **options)


@BOTH_VERSIONS
@pytest.mark.parametrize("mmap", [False, True])
def test_every_truncation_and_every_flipped_byte_is_refused(saved, mmap, tmp_path):
    data = saved.read_bytes()
    for at in range(len(data)):
        with pytest.raises(FormatError, match=r"cannot load .*index: it is (truncated|empty)"):
            load_bytes(data[:at], tmp_path, mmap=mmap)
        with pytest.raises(FormatError):
            load_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :], tmp_path, mmap=mmap, verify=True)


def test_mapping_checks_the_vectors_only_when_asked(tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    data[-100] ^= 1
    assert len(load_bytes(data, tmp_path, mmap=True)) == 39
    with pytest.raises(FormatError, match="checksum of its vectors"):
        load_bytes(data, tmp_path)


def test_a_change_that_meets_damage_in_mapped_vectors_says_so(tmp_path):
    Index(gaussian(64, 8)).save(tmp_path / "whole")
    index = load_bytes((tmp_path / "whole").read_bytes()[:-4] + np.float32("nan").tobytes(), tmp_path, mmap=True)
    with pytest.raises(ValueError, match="its array or file has changed"):
        index.add(1 + 0.01 * gaussian(500, 8))  # the drift has every row sketched again
    assert len(index) == 64


def resealed(data):
    """With checksums that match, as far as the header can be followed."""
    data = bytearray(data)
    header, first = sections.Header(*sections.FIELDS.unpack_from(data)[2:9]), 128
    known = header.dtype in (0, 1, 2, 3, 4, 255)
    for i, size in enumerate(sections.version_1_sizes(header, header.unreviewed).values() if known else []):
        struct.pack_into("<I", data, 48 + 4 * i, zlib.crc32(data[first : (first := first + size + -size % 64)]))
    struct.pack_into("<I", data, 124, zlib.crc32(data[:124]))
    return data


def test_a_newer_version_and_another_kind_of_file(tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    data[8] = 3
    with pytest.raises(FormatError, match=r"version 3.*upgrade"):
        load_bytes(resealed(data), tmp_path)
    with pytest.raises(FormatError, match="not a simsearch index"):
        load_bytes(pickle.dumps([1, 2]), tmp_path)
    with pytest.raises(FileNotFoundError):
        Index.load(tmp_path / "absent")


@pytest.mark.parametrize("offset", [16, 24, 40], ids=["dim", "rows", "metadata"])
@pytest.mark.parametrize("claim", [2**28, 2**47, 2**64 - 1])
def test_a_header_that_claims_huge_sizes_allocates_nothing(offset, claim, tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    struct.pack_into("<Q", data, offset, claim)
    tracemalloc.start()
    with pytest.raises(FormatError, match=r"truncated|impossible"):
        load_bytes(resealed(data), tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@settings(max_examples=25 * settings().max_examples)
@given(
    edits=st.lists(
        st.tuples(st.integers(8, 47) | st.integers(128, 2500), st.binary(min_size=1, max_size=4)), max_size=6
    )
)
def test_a_fuzzed_file_with_good_checksums_is_refused_or_works(edits, tmp_path):
    data = bytearray(VERSION_1.read_bytes())
    for at, replacement in edits:
        at = min(at, len(data) - 4)
        data[at : at + len(replacement)] = replacement
    try:
        index = load_bytes(resealed(data), tmp_path)
    except FormatError:
        return
    try:
        found = index.search(np.ones((7, index.dim)), 5)
    except ValueError as error:
        assert "NaN" in str(error)
    else:
        assert np.isin(found.ids, index.ids).all() and all(len(set(ids)) == 5 for ids in found.ids.tolist())


def test_a_path_that_ends_in_a_slash_is_refused(tmp_path):
    with pytest.raises(IsADirectoryError, match="names a folder"):
        Index([[1.0]]).save(f"{tmp_path}/missing/")
    assert not list(tmp_path.iterdir())


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe is not a regular file"):
        Index.load(tmp_path / "pipe")


def test_saving_over_a_file_keeps_its_owner_where_that_is_allowed(tmp_path):
    path = tmp_path / "index"
    path.touch()
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getgroups()[-1])
    os.chown(path, *owner)
    Index([[1.0]]).save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == owner
