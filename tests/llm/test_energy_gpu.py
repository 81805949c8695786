"""The energy meter on a real GPU under load. It prints its figures."""

import time

import pytest


@pytest.mark.gpu
def test_energy_counter_agrees_with_sampled_power_under_load(capsys):
    pytest.importorskip("pynvml")
    from simsearch.llm._measure.gpu import GpuMeter, visible_gpus

    with visible_gpus() as gpus:
        if not gpus:
            pytest.skip("needs an NVIDIA GPU")
        torch = pytest.importorskip("torch", reason="loads the GPU with PyTorch")
        matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
        product = matrix @ matrix
        torch.cuda.synchronize()

        def work(seconds):
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                torch.mm(matrix, matrix, out=product)
                torch.cuda.synchronize()

        with GpuMeter(gpus) as resting:
            time.sleep(1)
        work(1.5)  # the power reading is an average over the last second
        with GpuMeter(gpus) as working:
            work(3)
        idle, busy = resting.summary(0), working.summary(1000)

    with capsys.disabled():
        print(f"\nidle: {idle}\nunder load: {busy}")
    assert busy["energy_source"] == "counter"
    assert busy["mean_power_w"] == pytest.approx(busy["sampled_power_w"], rel=0.1)
    assert 1.2 * idle["sampled_power_w"] < busy["mean_power_w"] < 1.1 * busy["power_limit_w"]
    assert busy["tokens_per_joule"] == pytest.approx(1000 / (busy["mean_power_w"] * busy["seconds"]))
    assert busy["peak_memory_bytes"] > 2 * matrix.numel() * 2
