"""The demo and info commands."""

import simsearch
from simsearch._cli import demo, main
from simsearch._devices import interface


def test_demo_shows_every_kernel_beside_numpy(capsys):
    assert main(["demo", "--rows", "2000", "--dim", "32"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("exact")] == simsearch.kernels()
    assert any(line.startswith("NumPy") for line in lines)


def test_demo_fails_on_a_wrong_answer(capsys, monkeypatch):
    monkeypatch.setattr(interface, "TRUST", (-30.0, 1, 1))
    monkeypatch.setattr(demo, "median_seconds", lambda *arguments: 1.0)
    assert main(["demo", "--rows", "2000", "--dim", "32"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_info_lists_kernels_and_says_why_a_back_end_is_missing(capsys):
    assert main(["info"]) == 0
    out = capsys.readouterr().out
    assert simsearch.__version__ in out and all(name in out for name in simsearch.kernels())
    assert "hip" in simsearch.kernels() or "hip      not available: " in out


def test_bad_input_is_one_line_and_status_2(capsys):
    assert main(["demo", "--rows", "3"]) == 2
    assert capsys.readouterr().err == "simsearch demo: --rows must be 10 or more, but got 3\n"
