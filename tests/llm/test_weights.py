"""The size of a model's weights: from its config, from its checkpoint, and from the user."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

from simsearch.llm import HarnessError, advise

FAMILIES = runpy.run_path(Path(__file__).with_name("families.py"))
CONFIGS, QWEN = FAMILIES["CONFIGS"], FAMILIES["CONFIGS"]["Qwen2.5-7B"]
INDEX = "model.safetensors.index.json"
# Of the models that Transformers 5.25 builds from these configs. The opt-in test below counts them again.
PARAMETERS = {
    "Qwen2.5-7B": 7_615_616_512,
    "DeepSeek-V3": 671_026_404_352,
    "gpt-oss-20b": 20_914_757_184,
    "Gemma-3-12B": 12_187_325_040,
    "Gemma-4-E2B": 5_104_297_504,
    "Gemma-4-26B-A4B": 25_805_933_872,
    "Qwen3-Next-80B-A3B": 79_674_391_296,
    "Qwen3.5-9B": 9_409_813_744,
    "Qwen3.5-397B-A17B": 396_802_360_816,
    "Qwen3-VL-8B": 8_767_123_696,
    "Mistral-Small-3.1-24B": 24_011_361_280,
}
COUNT = """
import sys, torch, transformers
for folder in sys.argv[1:]:
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = "ImageTextToText" if hasattr(config, "text_config") else "CausalLM"
    with torch.device("meta"):
        model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    config.save_pretrained(f"{folder}/saved")
    print(sum(tensor.numel() for tensor in model.parameters()))
"""


def sized(model, **settings):
    return advise(model, context=4096, gpu_memory=80, **settings)


@pytest.mark.parametrize("name", CONFIGS)
def test_each_family_has_its_own_count_of_parameters(model_folder, name):
    assert sized(model_folder(CONFIGS[name]))["weight_bytes"] == pytest.approx(2 * PARAMETERS[name], rel=0.005)


@pytest.mark.optin
def test_transformers_counts_the_same_and_its_own_form_of_a_config_is_read(vllm_folder, model_folder):
    folders = [model_folder(CONFIGS[name]) for name in PARAMETERS]
    counts = subprocess.run([vllm_folder / "bin" / "python", "-c", COUNT, *folders], stdout=subprocess.PIPE, check=True)
    assert list(map(int, counts.stdout.split())) == list(PARAMETERS.values())
    for folder in folders:
        for key in ("weight_bytes", "kv_bytes_per_request"):
            assert sized(folder / "saved")[key] == pytest.approx(sized(folder)[key], rel=0.005)


def compressed(ignore=(), targets=("Linear",), **weights):
    groups = {"group_0": {"targets": targets, "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}


KIMI = FAMILIES["shape"]("kimi_k2", 7168, 18432, 61, 64, 64, 163840, **FAMILIES["LATENT"], **FAMILIES["ROUTED"])
KIMI |= {"n_routed_experts": 384, "first_k_dense_replace": 1}
QWEN_EXPERTS = FAMILIES["shape"]("qwen3_moe", 2048, 6144, 48, 32, 4, 151936, head_dim=128)
QWEN_EXPERTS |= FAMILIES["experts"](128, 8, 768)
NOT_EXPERTS = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"]


@pytest.mark.parametrize(
    ("config", "stored", "published"),
    [
        (CONFIGS["gpt-oss-20b"], {"quant_method": "mxfp4"}, 13.761e9),
        (CONFIGS["DeepSeek-V3"], {"quant_method": "fp8"}, 688.6e9),  # with a layer for speculation, which is not loaded
        (KIMI, compressed(NOT_EXPERTS, num_bits=4, group_size=32, type="int"), 594e9),
        (QWEN_EXPERTS, {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*.mlp.gate"]}, 17 * 2**30),
    ],
)
def test_quantised_models_have_their_checkpoints_sizes(model_folder, config, stored, published):
    advice = sized(model_folder(config | {"quantization_config": stored}))
    assert advice["weight_bytes"] == pytest.approx(published, rel=0.025)


MIXED = {
    f"model.layers.{number}.mlp.{step}_proj": {"quant_algo": "NVFP4"}
    for number in range(28)
    for step in ("gate", "up", "down")
}


@pytest.mark.parametrize(
    ("stored", "attention_bits", "mlp_bits"),
    [
        (compressed(num_bits=8, type="float", strategy="channel"), 8, 8),
        (compressed(num_bits=4, type="int", group_size=128, symmetric=False), 4 + 20 / 128, 4 + 20 / 128),
        (compressed(targets=["re:.*mlp.*"], num_bits=4, type="float", group_size=16), 16, 4.5),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*self_attn*"]}, 16, 4.5),
        ({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED}, 16, 4.5),
        ({"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head", "model.layers.*.mlp"]}}, 8, 16),
        ({"quant_method": "awq", "bits": 4, "group_size": 32, "modules_to_not_convert": ["self_attn"]}, 16, 4.625),
    ],
)
def test_each_module_has_the_bits_that_the_format_gives_it(model_folder, stored, attention_bits, mlp_bits):
    attention, mlp, tables = 28 * 2 * 3584 * (3584 + 512), 28 * 3 * 3584 * 18944, 2 * 152064 * 3584
    quantised = QWEN | {"quantization_config": stored}
    folders = [model_folder(quantised), model_folder({"model_type": "llava", "text_config": quantised})]
    if "quantization" in stored:
        folders.append(model_folder(QWEN, {"hf_quant_config.json": stored}))
    for folder in folders:
        assert sized(folder)["weight_bytes"] == (attention * attention_bits + mlp * mlp_bits + tables * 16) / 8


def test_gemmas_experts_are_not_a_part_of_its_dense_block(model_folder):
    config, stored = CONFIGS["Gemma-4-26B-A4B"], {"quant_method": "fp8", "ignore": ["*.mlp*", "*.self_attn*"]}
    plain, quantised = (sized(model_folder(given)) for given in (config, config | {"quantization_config": stored}))
    assert plain["weight_bytes"] - quantised["weight_bytes"] == 30 * 128 * 3 * 2816 * 704


def test_the_checkpoints_index_comes_before_the_count(model_folder):
    folder = model_folder(
        QWEN | {"quantization_config": {"quant_method": "new"}}, {INDEX: {"metadata": {"total_size": 6_000_000_001}}}
    )
    for model in (folder, folder / "config.json"):
        assert [sized(model)[key] for key in ("weight_bytes", "weight_source")] == [6_000_000_001, "checkpoint"]
    assert sized(folder, quantization="fp8")["weight_source"] == "config"


def test_an_index_of_the_unquantised_model_and_a_pointer_file_are_not_believed(model_folder):
    stored = CONFIGS["DeepSeek-V3"] | {"quantization_config": {"quant_method": "fp8"}}
    advice = sized(model_folder(stored, {INDEX: {"metadata": {"total_size": 1_369_062_772_000}}}))
    assert advice["weight_bytes"] < 700e9 and any("is not used" in note for note in advice["notes"])
    assert sized(model_folder(QWEN, {"model.safetensors": "version 1, size 15"}))["weight_source"] == "config"


def test_an_unknown_model_is_sized_by_its_index_and_the_user(model_folder, cli):
    config, index = {"model_type": "novel"}, {INDEX: {"metadata": {"total_size": 10**10}}}
    with pytest.raises(HarnessError, match=r"Give --weight-gb and --kv-bytes-per-token$"):
        sized(model_folder(config))
    with pytest.raises(HarnessError, match=r"Give --kv-bytes-per-token$"):
        sized(model_folder(config, index))
    keys = ("weight_bytes", "kv_bytes_per_token", "max_concurrent")
    advice = sized(model_folder(config, index), kv_bytes_per_token=10**6, kv_dtype="fp8")
    assert [advice[key] for key in keys] == [10**10, 500_000, 32]

    own = ["--weight-gb", 20, "--kv-bytes-per-token", 10**6, "--context", 4096, "--gpu-memory", 80, "--format", "json"]
    for model in (model_folder(config), model_folder(QWEN)):
        advice = json.loads(cli("advise", "--model", model, *own).stdout)
        assert [advice[key] for key in keys] == [2 * 10**10, 10**6, 13]
    assert "does not exist" in cli("advise", "--model", "./mistyped", *own).stderr
