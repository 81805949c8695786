"""Cards that are not at hand, by the figures that they report."""

import itertools
import json
from types import SimpleNamespace

import numpy as np
import pytest
import uncalibrated
from machine import configured, is_emulated, plan, run_python

import simsearch
from simsearch._devices import backends
from simsearch._devices.card import Card
from simsearch._devices.cpu import cpu
from simsearch._planning import cards, cost, profiles, routes
from simsearch._planning.cost import Work
from simsearch._run.arrays import placement_of
from simsearch._system import link_speed

# As CUDA's deviceQuery prints them, with their links: PCIe 4 x8, 3 x16, 4 x16 and 5 x16.
RTX_3050 = Card("RTX 3050 Laptop", 8, 6, 16, 1_500_000, 6_001_000, 128, 64), 15.75
T4 = Card("T4", 7, 5, 40, 1_590_000, 5_001_000, 256, 32), 15.75
RTX_4090 = Card("RTX 4090", 8, 9, 128, 2_520_000, 10_501_000, 384, 64), 31.5
H100 = Card("H100 SXM", 9, 0, 132, 1_980_000, 2_619_000, 5120, 2), 63.0
RX_7900_XTX = Card("RX 7900 XTX", 11, 0, 48, 2_500_000, 1_249_000, 384, 32, "gfx1100"), 31.5


@pytest.fixture
def plug_in(monkeypatch):
    """Makes a card the only one. It can be found and chosen, but has no way to run anything."""

    def plug(card, link, built_for="gfx1100"):
        name = "hip" if card.architecture else "cuda"
        table = [("hip" if card.architecture else "cuda-tiled", False, ""), (f"{name}-int8", True, "")]
        module = SimpleNamespace(
            ARCHITECTURES=built_for, device_count=lambda: 1, describe=lambda _: card, kernels=lambda *_: table
        )
        for kind in backends.vendors:
            vendor = backends.Vendor(kind)
            vendor._module, vendor._obstacle = (module, "") if kind == name else (None, "it is absent")
            monkeypatch.setitem(backends.vendors, kind, vendor)
            monkeypatch.setitem(backends.backends, kind, vendor)
        monkeypatch.setattr(profiles, "link_speed", lambda address: link)
        monkeypatch.setattr(placement_of(None), "missed", 0.0)
        simsearch.configure()
        return backends.vendors[name]

    with configured(profile="default", threads=8):
        yield plug
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("machine", "gigabytes", "teraflops", "float64_teraflops"),
    [
        (RTX_3050, 192, 6.1, 0.095),
        (T4, 320, 8.1, 0.25),
        (RTX_4090, 1008, 82.6, 1.29),
        (H100, 3350, 67, 34),
        (RX_7900_XTX, 960, 61.4, 1.92),
    ],
)
def test_a_cards_speeds_are_the_published_ones(machine, gigabytes, teraflops, float64_teraflops):
    own = cards.speeds(*machine)
    # AMD's figures count on two instructions at once, which plain code does not get.
    dual_issue = 2 if machine is RX_7900_XTX else 1
    derived = own.memory, dual_issue * own.float32 / 500, dual_issue * own.float64 / 500
    assert derived == pytest.approx((gigabytes, teraflops, float64_teraflops), rel=0.03)
    assert cards.speeds(machine[0], None).link == pytest.approx(own.link, rel=0.3)


@pytest.mark.parametrize("machine", [RTX_3050, T4, RTX_4090, H100])
def test_no_prediction_beats_the_cards_own_limits(machine):
    profile, own = cards.carried_over(profiles.DEFAULT, *machine), cards.speeds(*machine)
    elements = 10**6 * 768
    for work, route, least in [
        (Work(1, 10**6, 768, 10), "streamed floats", 4 * elements / own.link),
        (Work(1, 10**6, 768, 10, indexed=True), "index", elements / own.memory),
        (Work(1024, 10**6, 768, 10), "floats", 1024 * elements / own.floats),
        (Work(1024, 10**6, 768, 10, indexed=True), "index", 1024 * elements / own.int8),
    ]:
        assert least < cost.gpu_seconds(profile, work, route) * 1e9 < 2.5 * least, route


@pytest.mark.parametrize(
    ("queries", "route", "milliseconds"),
    [(1, "index", 0.331), (1024, "index", 1.57), (1, "floats", 1.13), (1024, "floats", 11.8)],
)
def test_an_h100s_predictions_are_near_its_benchmarks(queries, route, milliseconds):
    profile, work = cards.carried_over(profiles.DEFAULT, *H100), Work(queries, 10**6, 768, 10, on_gpu=True)
    assert 1 / 1.5 < cost.gpu_seconds(profile, work, route) * 1e3 / milliseconds < 1.5


def test_each_figure_counts():
    card, link = H100

    def seconds(work, link=link, **figures):
        return cost.on_gpu(cards.carried_over(profiles.DEFAULT, card._replace(**figures), link), work).seconds

    one, batch, large_k = (Work(q, 10**6, 768, k, indexed=True) for q, k in ((1, 10), (4096, 1), (1024, 1000)))
    assert seconds(one, bus_bits=1280) == seconds(one, memory_clock=654_750) > 3 * seconds(one)
    assert seconds(batch, multiprocessors=33) == seconds(batch, clock=495_000) > 3 * seconds(batch)
    assert seconds(large_k, float64_ratio=64) > 1.5 * seconds(large_k)
    assert seconds(one._replace(indexed=False), link / 4) > 3 * seconds(one._replace(indexed=False))


def test_only_rates_that_were_not_calibrated_are_scaled():
    cpu_only = profiles.DEFAULT._replace(name="calibrated", threads=3)
    both = cards.carried_over(cpu_only, *RTX_4090)
    assert profiles.for_card(cpu_only, T4[0]).upload > 3 * cpu_only.upload and profiles.for_card(both, T4[0]) == both


def test_a_card_that_reports_nothing_keeps_the_measured_rates():
    assert cards.carried_over(profiles.DEFAULT, H100[0]._replace(memory_clock=0), None) == profiles.DEFAULT
    assert cards.carried_over(profiles.DEFAULT, cards.MEASURED_ON, cards.MEASURED_LINK) == profiles.DEFAULT


@pytest.mark.parametrize(("machine", "device"), [(RTX_3050, "cpu"), (T4, "cpu"), (H100, "cuda")])
def test_the_call_that_finds_the_card_already_goes_by_it(plug_in, machine, device):
    vendor = plug_in(*machine)
    assert plan(8, 10**6, 768, threads=4).device == "cpu" and vendor._count is None
    placement_of(None).missed = 10.0  # earlier calls have paid for starting it
    assert plan(1, 1000, 128).device == "cpu" and vendor._count is None
    assert plan(8, 10**6, 768, threads=4).device == device and vendor.started
    assert plan(4096, 10**6, 768).device == "cuda"


def test_the_benchmark_replays_the_dispatchers_own_choices(plug_in):
    plug_in(*RTX_4090).device(0)
    machine = {"default": profiles.DEFAULT._asdict(), "card": RTX_4090[0], "link": RTX_4090[1]}
    profile, chosen = uncalibrated.default_profile(json.loads(json.dumps(machine))), set()
    kernels = [cpu.best_kernel(False).name, cpu.best_kernel(True).name, "cuda-tiled", "cuda-int8"]
    for queries, rows in itertools.product((1, 8, 64, 4096), (1, 100, 10_000, 10**6)):
        options = uncalibrated.best_kernels(profile, Work(queries, rows, 768, min(10, rows)), kernels, 8)
        chosen.add(kernel := plan(queries, rows, 768).kernel)
        assert min(options.values())[1] == kernel
    assert len(chosen) >= 3


def test_a_named_card_is_predicted_by_its_own_figures(plug_in):
    plug_in(*RTX_3050)
    work = Work(8, 10**6, 768, 10)
    route = routes.choose(work, routes.check_run("cuda", "auto", None), placement_of(None), 8)
    assert route.seconds > 4 * work.rows * work.dim / RTX_3050[1] * 1e-9


def test_a_real_card_reports_its_figures(gpu):
    card = Card(*backends.vendors[gpu].module().describe(0))
    if is_emulated(gpu):
        assert profiles.for_card(profiles.DEFAULT, card) == profiles.DEFAULT
    else:
        assert 10 < cards.speeds(card, None).memory < 20_000 and card.clock > 0 and card.float64_ratio > 0
        assert card.pci_address.count(":") == 2


@pytest.mark.parametrize(
    ("speed", "lanes", "expected"),
    [("16.0 GT/s PCIe\n", "8\n", 15.75), ("5 GT/s", "16", 8), ("Unknown", "16", None), ("8.0 GT/s PCIe", "0", None)],
)
def test_the_link_is_read(tmp_path, speed, lanes, expected):
    folder = tmp_path / "sys/bus/pci/devices/0000:0a:00.0"
    folder.mkdir(parents=True)
    (folder / "max_link_speed").write_text(speed)
    (folder / "current_link_width").write_text(lanes)
    assert link_speed("0000:0A:00.0", tmp_path) == (expected and pytest.approx(expected, rel=0.01))
    assert link_speed("", tmp_path) is None


@pytest.mark.parametrize(
    ("architecture", "built_for", "runs"),
    [
        ("gfx90a:sramecc+:xnack-", "gfx1030 gfx90a", True),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack-", True),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack+", False),
        ("gfx90c:xnack-", "gfx90a gfx1030", False),
        ("gfx1031", "gfx1030", False),
        ("gfx1031", "gfx10-3-generic", True),
        ("gfx1100", "gfx10-3-generic", False),
        ("gfx1100", "native", True),
    ],
)
def test_an_amd_card_needs_code_of_its_own(architecture, built_for, runs):
    assert RX_7900_XTX[0]._replace(architecture=architecture).may_run(built_for) == runs


def test_without_code_for_an_amd_card_auto_uses_the_cpu(plug_in):
    plug_in(*RX_7900_XTX, built_for="gfx90a gfx1030")
    x = np.eye(3)
    with pytest.raises(simsearch.DeviceError, match=r"has code for gfx90a gfx1030; .* SIMSEARCH_HIP_ARCHS=gfx1100"):
        simsearch.topk(x, x, device="hip")
    with configured(crossover_dim=1), pytest.warns(RuntimeWarning, match="hip is a gfx1100"):
        assert simsearch.topk(x[1], x, 1).ids == [1]
    assert "hip" not in simsearch.kernels()


def test_nothing_is_launched_on_a_card_without_code(gpu):
    if not is_emulated(gpu):
        pytest.skip("only the emulator can be another card")
    code = """
        try:
            simsearch.topk([1], [[1]], device="hip")
        except simsearch.DeviceError as error:
            print(error)
    """
    assert "hip is a gfx90c:xnack-" in run_python(code, env={"SIMSEARCH_EMULATED_CARD": "gfx90c:xnack-"})
