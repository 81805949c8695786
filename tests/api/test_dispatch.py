"""The cost model, its profiles, and the choices that follow. None of this needs a GPU."""

import json

import numpy as np
import pytest
from corpora import gaussian
from machine import configured, plan, run_python

import simsearch
from simsearch import _cpu
from simsearch._cli import main
from simsearch._devices.cpu import cpu
from simsearch._devices.names import DeviceName, Kernel
from simsearch._devices.residency import Placement, Whereabouts
from simsearch._devices.settings import settings
from simsearch._planning import calibration, cost, explain, profiles, routes
from simsearch._planning.cost import Rates, Work
from simsearch._run.arrays import placement_of

CPU_KERNELS = cpu.kernels()


class FakeGpu:
    name = DeviceName("cuda", 0)
    started = False

    def best_kernel(self, sketch):
        return Kernel("cuda-int8" if sketch else "cuda-tiled", 0, sketch, "")


@pytest.fixture
def fake(monkeypatch):
    """A GPU that can be chosen but not used, and that notes being asked for."""
    gpu = FakeGpu()

    def start():
        gpu.started = True
        routes._plan_afresh()
        return gpu

    monkeypatch.setattr(routes, "first_gpu", start)
    monkeypatch.setattr(routes, "started_card", lambda: None)
    for module in (routes, explain):
        monkeypatch.setattr(module, "gpu_started", lambda: gpu.started)
    monkeypatch.setattr(routes, "device_named", lambda name: cpu if name.kind == "cpu" else gpu)
    monkeypatch.setattr(placement_of(None), "missed", 0.0)
    with configured(profile="default", threads=2):
        yield gpu


@pytest.mark.parametrize("rows", [1, 10_000])
def test_the_reference_profile_crosses_over_near_3000_dimensions(fake, rows):
    simsearch.configure(profile="reference")
    assert [plan(1, rows, dim).device for dim in (128, 768, 1536, 3072, 4096)] == ["cpu"] * 3 + ["cuda"] * 2
    assert plan(32, rows, 128).device == "cuda" and plan(1, rows, 128).crossover_dim == 3000


def test_the_reference_profiles_times_are_the_studys():
    for dim, on_cpu, gpu in [(128, 2.8, 32), (1536, 25.3, 34.7), (4096, 65.9, 31.6)]:
        work = Work(1, 1, dim, 1)
        assert cost.on_cpu(profiles.REFERENCE, work, 1).seconds * 1e6 == pytest.approx(on_cpu, rel=0.3)
        assert cost.on_gpu(profiles.REFERENCE, work).seconds * 1e6 == pytest.approx(gpu, rel=0.15)


def test_a_pinned_crossover_governs_single_queries_on_the_host(fake):
    with configured(crossover_dim=500):
        assert (plan(1, 10**7, 499).device, plan(1, 5, 500).device, plan(2, 5, 500).device) == ("cpu", "cuda", "cpu")
        assert (
            routes.choose(Work(1, 5, 4, 1), routes.ANYWHERE, Placement(Whereabouts(born_on=fake.name)), 1).device
            is fake
        )


def test_the_environment_configures_too():
    code = "x = np.ones((2, 2)); p = simsearch.explain(x, x); print(p.profile, p.crossover_dim)"
    assert run_python(code, env={"SIMSEARCH_PROFILE": "reference"}) == "reference 3000"
    assert run_python(code, env={"SIMSEARCH_CROSSOVER_DIM": "77"}) == "default 77"
    with pytest.raises(AssertionError, match="SIMSEARCH_THREADS must be an integer, but got 'many'"):
        run_python(code, env={"SIMSEARCH_THREADS": "many"})


def test_a_gpu_is_started_only_for_work_that_pays_for_it(fake):
    assert plan(100, 10_000, 768).device == "cpu" and not fake.started
    assert plan(4096, 10**6, 768).kernel == "cuda-int8" and fake.started
    assert plan(100, 10_000, 768).device == "cuda" and plan(1, 100, 8).device == "cpu"


def test_a_team_keeps_a_batch_for_few_rows_only_where_there_is_little_to_rescore():
    def stays(rows, k):
        work = Work(4096, rows, 768, k)
        return cost.on_cpu(profiles.DEFAULT, work, 16).seconds < cost.on_gpu(profiles.DEFAULT, work).seconds

    assert stays(1, 1) and stays(16, 1) and not stays(50, 10)


def test_an_index_moves_once_its_work_has_paid_for_the_copy(fake):
    work, placement = Work(1, 10**6, 768, 10, indexed=True), Placement(Whereabouts())
    chosen = [routes.choose(work, routes.ANYWHERE, placement, settings.threads_for()).device for _ in range(200)]
    on_cpu = chosen.index(fake) * cost.on_cpu(profiles.DEFAULT, work, 2).seconds
    assert on_cpu == pytest.approx(cost.setup_seconds(profiles.DEFAULT, work, False), rel=0.1)
    assert cpu not in chosen[chosen.index(fake) :]


def test_an_index_on_auto_really_moves(gpu, monkeypatch):
    x = gaussian(600, 16)
    free = profiles.DEFAULT._replace(gpu=dict.fromkeys(profiles.DEFAULT.gpu, Rates(1, 0, 0, 0, 0)), start=0)
    monkeypatch.setattr(profiles, "DEFAULT", free)
    with configured(profile="default"):
        index = simsearch.Index(x)
        devices = [(index.search(x[7], 1).ids[0], index.device) for _ in range(100)]
    assert devices[0] == (7, "cpu") and devices[-1][0] == 7 and devices[-1][1] != "cpu"


def test_a_repeated_small_search_of_an_index_that_has_moved_stays_right(gpu):
    x = gaussian(50, 16)
    with configured(profile="default"):
        index = simsearch.Index(x)
        index.search(x[7], device=gpu)
        assert [index.search(x[row], 1).ids[0] for row in (7, 8, 9)] == [7, 8, 9]
        assert simsearch.explain(x[7], index, 1).device == "cpu" and index.device != "cpu"
        assert index.remove([9]) and index.search(x[9], 1).ids[0] != 9


def test_one_shot_search_sketches_only_for_many_queries(fake):
    assert "int8" not in plan(1, 10**5, 768, device="cpu").kernel
    assert "int8" in plan(1024, 10**5, 768, device="cpu").kernel


def test_a_gpu_sketches_streamed_rows_only_where_multiplying_outlasts_the_copy(fake):
    assert plan(512, 10**6, 768, device="cuda").kernel == "cuda-tiled"
    assert plan(100_000, 10**6, 768, device="cuda").kernel == "cuda-int8"


def test_a_small_call_never_loads_a_gpu_module():
    run_python("""
        import sys
        x = np.ones((1000, 128), np.float32)
        simsearch.topk(x[:8], x), simsearch.cosine(x, x), simsearch.Index(x).search(x[0]), simsearch.explain(x[0], x)
        maps = open("/proc/self/maps").read()
        assert "simsearch/_cpu" in maps and "simsearch/_cuda" not in maps and "libcuda" not in maps
    """)


@pytest.mark.parametrize("kernel", CPU_KERNELS.values(), ids=list(CPU_KERNELS))
def test_the_calibration_shapes_tell_every_rate_of_any_cpu_kernel(kernel):
    grouping = cost.Grouping(*_cpu.grouping(kernel.number))
    true = Rates(5000, 0, 0.3, 0.08, 0.01, 2, plain=0.03 if grouping.few else 0, row=20)
    shapes = calibration._SHAPES + calibration._ON_CPU
    counts = [cost.cpu_quantities(Work(*shape, 10), "sketching", grouping) for shape in shapes]
    assert calibration.fit([(c, float(np.dot(c, true))) for c in counts]) == pytest.approx(true, rel=1e-6, abs=1e-6)


def test_a_quantity_that_no_sample_has_gets_no_rate():
    counts = [cost.gpu_quantities(Work(*shape, 10), "index") for shape in calibration._SHAPES]
    for noise in np.random.default_rng(0).uniform(0.7, 1.3, (20, len(counts))):
        rates = calibration.fit(list(zip(counts, np.dot(counts, profiles.DEFAULT.gpu["index"]) * noise, strict=True)))
        assert rates.call > 0 and rates.sample == rates.plain == rates.row == 0


@pytest.mark.parametrize(
    ("queries", "rows", "plain", "in_panels"),
    [(8, 100, 800, 0), (9, 100, 0, 1600), (17, 33, 0, 1056), (99, 32, 3168, 0)],
)
def test_the_model_groups_queries_as_the_kernel_does(queries, rows, plain, in_panels):
    counts = cost.cpu_quantities(Work(queries, rows, 2, 1), "floats", cost.Grouping(few=8, panel=16, few_rows=32))
    assert counts.plain == plain * (2 + cost.ROW_OVERHEAD)
    assert counts.multiply == in_panels * (2 + cost.FLOAT_PAIR_OVERHEAD)


@pytest.mark.parametrize(("dim", "sketched"), [(4, False), (16, False), (768, True)])
def test_a_batch_repays_sketching_only_for_long_rows(dim, sketched):
    assert cost.on_cpu(profiles.DEFAULT, Work(128, 200_000, dim, 10), 1).sketch == sketched


def test_a_narrow_type_saves_time_only_where_memory_is_the_limit():
    def seconds(item_bytes, threads):
        return cost.cpu_seconds(profiles.DEFAULT, Work(1, 10**6, 768, 10, item_bytes), "floats", threads)

    assert seconds(1, 1) == seconds(4, 1)
    assert seconds(4, 1) / 16 <= seconds(1, 16) * 1.001 < seconds(4, 16)


def test_calibration_learns_a_gpus_times(fake):
    class Bench:
        def measure(self, route, kernel, threads, shape):
            work = Work(*shape, 10, indexed=route == "index")
            route = "floats" if route == "index" and "int8" not in kernel else route
            return work, 3e-9 * np.dot(profiles.DEFAULT.gpu[route], cost.gpu_quantities(work, route))

    measured = calibration._measure_gpu(Bench(), profiles.DEFAULT, fake, 2)
    for route in ("index", "streamed floats", "streamed sketching"):
        assert measured.gpu[route] == pytest.approx(3 * np.array(profiles.DEFAULT.gpu[route]), rel=1e-6)
    assert measured.gpu["floats"].multiply == pytest.approx(3 * profiles.DEFAULT.gpu["floats"].multiply)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMSEARCH_CACHE_DIR", str(tmp_path))
    with configured(profile="auto"):
        yield
        monkeypatch.undo()


@pytest.mark.large
def test_calibration_is_cached_for_other_processes(cache, capsys):
    assert plan(1, 9, 9).profile == "default"
    assert main(["calibrate"]) == 0 and str(profiles.cache_path()) in capsys.readouterr().out
    assert plan(1, 9, 9).profile == "calibrated" and routes.profile().cpu != profiles.DEFAULT.cpu
    assert run_python("print(simsearch.explain([1], [[1]]).profile)") == "calibrated"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:-9],
        lambda text: "[]",
        lambda text: text.replace(simsearch.__version__, "0.0.0"),
        lambda text: text.replace('"index"', '"other"'),
        lambda text: text.replace(f"{profiles.DEFAULT.cpu['floats'].call},", ""),  # a model with fewer terms
        lambda text: text.replace('"upload": ', '"upload": -'),
        lambda text: text.replace('"threads": 16', '"threads": NaN'),
    ],
)
def test_a_stale_or_damaged_cache_is_ignored(cache, spoil):
    profiles.remember(profiles.DEFAULT)
    assert profiles.cached() == profiles.DEFAULT._replace(name="calibrated")
    profiles.cache_path().write_text(spoil(profiles.cache_path().read_text()))
    assert profiles.cached() is None


@pytest.mark.parametrize("had_gpu", [False, True])
def test_an_earlier_releases_calibration_still_serves(cache, had_gpu):
    old = [2e4, 1, 0.4, 0.07, 0.03, 0, 0.04, 3]
    sides = {side: list(getattr(profiles.DEFAULT, side)) for side in ("cpu", "team", "gpu")}
    stored = {side: dict.fromkeys(names, old) for side, names in sides.items()}
    profiles.remember(profiles.DEFAULT._replace(upload=0.019 if had_gpu else 0.025, **stored))
    read = {side: dict.fromkeys(names, cost.Rates(*old)) for side, names in sides.items()}
    found = profiles.cached()
    assert (found.cpu, found.team) == (read["cpu"], read["team"])
    assert found.gpu == (read["gpu"] if had_gpu else profiles.DEFAULT.gpu)


def test_the_explain_command(fake, capsys):
    assert main(["explain", "--rows", "100", "--dim", "8"]) == 0
    assert "on cpu, because the CPU is predicted to be faster" in capsys.readouterr().out
    assert main(["explain", "--dim", "4096", "--profile", "reference", "--format", "json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert (said["device"], said["crossover_dim"], sorted(said["times"])) == ("cuda", 3000, ["cpu", "gpu"])


@pytest.mark.large
def test_the_bench_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("simsearch._study.measure.MAP_ROWS", 200)
    assert main(["bench", "--rows", "300", "10000", "--queries", "4"]) == 0
    results, page = (
        json.loads((tmp_path / "simsearch-bench.json").read_text()),
        (tmp_path / "simsearch-bench.html").read_text(),
    )
    assert [entry["kernel"] for entry in results["batch"] if entry["batch_s"] > 0] == 2 * simsearch.kernels()
    assert "<svg" in page and "study: CUDA, atomic" in page and "24.7" in page and "http" not in page
