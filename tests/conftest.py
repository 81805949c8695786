"""What all tests share. The fixtures for kernels and devices are in support/machine.py."""

import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("SIMSEARCH_TEST_EXAMPLES", "60")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, and skips without one")
    config.addinivalue_line("markers", "optin: runs only when it is switched on")
    config.addinivalue_line("markers", "large: too much work for the emulator or a sanitizer")


def pytest_generate_tests(metafunc):
    for name in {"kernel", "sketching", "device", "gpu"}.intersection(metafunc.fixturenames):
        marked = any(name in str(mark.args[0]) for mark in metafunc.definition.iter_markers("parametrize"))
        if not marked and name not in metafunc._arg2fixturedefs:
            import machine

            metafunc.parametrize(name, machine.parameters(name))


@pytest.fixture(autouse=True, scope="session")
def _no_calibration_from_outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMSEARCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def _forbid_skip(node, report):
    excused = node.get_closest_marker("gpu") or node.get_closest_marker("optin")
    if os.environ.get("CI") == "true" and report.skipped and not excused and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"in CI only a GPU or an opt-in test may skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip(item, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip(collector, (yield))
