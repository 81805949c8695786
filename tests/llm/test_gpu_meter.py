"""The meter's arithmetic and its choice of devices, against a scripted NVML."""

import time
from types import SimpleNamespace

import pynvml
import pytest

from simsearch.llm import Load, Workload, run
from simsearch.llm._measure.gpu import GpuMeter, visible_gpus

WATTS = [100, 40]


def unsupported(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def nvml(monkeypatch):
    """Two cards. Each reading of a card's energy counter finds it one second's worth higher."""
    readings = [0, 0]

    def energy(gpu):
        readings[gpu] += 1
        return 5_000_000 + readings[gpu] * WATTS[gpu] * 1000

    def script(**functions):
        for name, function in functions.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", function)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script(Init=lambda: None, Shutdown=lambda: None, SystemGetDriverVersion=lambda: "1.0", DeviceGetCount=lambda: 2)
    script(DeviceGetHandleByIndex=int, DeviceGetUUID="GPU-{}abc".format, DeviceGetName="Card {}".format)
    script(DeviceGetTotalEnergyConsumption=energy, DeviceGetPowerUsage=lambda gpu: WATTS[gpu] * 1000)
    script(DeviceGetEnforcedPowerLimit=lambda gpu: 50_000, DeviceGetComputeRunningProcesses=lambda gpu: [])
    script(DeviceGetMemoryInfo=lambda gpu: SimpleNamespace(used=1 << 30))
    script(DeviceGetUtilizationRates=lambda gpu: SimpleNamespace(gpu=90))
    return script


def measure(visible=None):
    with visible_gpus(visible) as gpus:
        with GpuMeter(gpus) as meter:
            time.sleep(0.01)
        return meter.summary(700)


def test_energy_is_the_difference_of_the_counters(nvml):
    gpu = measure()
    assert (gpu["energy_j"], gpu["tokens_per_joule"], gpu["sampled_power_w"]) == (140, 5, 140)
    assert (gpu["peak_memory_bytes"], gpu["power_limit_w"], gpu["energy_source"]) == (2 << 30, 100, "counter")


@pytest.mark.parametrize("visible", ["1", "GPU-1a"])
def test_only_visible_cards_count(nvml, visible):
    assert measure(visible)["devices"] == ["Card 1"]


@pytest.mark.parametrize("visible", ["", "-1"])
def test_no_visible_card(nvml, visible):
    assert measure(visible) is None


def test_an_idle_card_is_left_out(nvml):
    nvml(DeviceGetComputeRunningProcesses=lambda gpu: ["engine"] if gpu == 0 else [])
    assert measure()["energy_j"] == 100


def test_a_card_without_a_counter_or_without_power(nvml):
    nvml(DeviceGetTotalEnergyConsumption=unsupported)
    gpu = measure()
    assert (gpu["energy_source"], gpu["mean_power_w"]) == ("samples", pytest.approx(140))
    nvml(DeviceGetPowerUsage=unsupported)
    gpu = measure()
    assert gpu["energy_j"] is gpu["mean_power_w"] is gpu["tokens_per_joule"] is None
    assert gpu["peak_memory_bytes"] == 2 << 30


def test_a_run_reports_energy_and_doubts_power_above_the_limit(nvml, fake):
    nvml(DeviceGetEnforcedPowerLimit=lambda gpu: 100)
    result = run(fake.behave(), Workload(requests=2, output_tokens=7), Load(warmup=0))
    assert result["gpu"]["tokens_per_joule"] == pytest.approx(14 / 140)
    assert any("above the enforced limit" in warning for warning in result["warnings"])


def test_without_a_driver_the_figures_are_absent(nvml, fake):
    nvml(Init=unsupported)
    assert run(fake.behave(), Workload(requests=1, output_tokens=2))["gpu"] is None
