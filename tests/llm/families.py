"""The shapes of published models, as their config.json files give them. Tests load this file with runpy."""


def shape(kind, width, inner, layers, heads, kv_heads, vocabulary, **more):
    keys = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
    sizes = dict(zip(keys, (width, inner, layers, heads, kv_heads), strict=True)) | {"vocab_size": vocabulary}
    given = {key: value for key, value in sizes.items() if value}
    return {"model_type": kind, **given, "torch_dtype": "bfloat16", **more}


def multimodal(kind, text, vision, **more):
    return {"model_type": kind, "text_config": text, "vision_config": vision, **more}


def encoder(kind, width, inner, layers, heads, **more):
    return shape(kind, width, inner, layers, heads, None, None, **more)


def qwen_vision(kind, width, inner, depth, out, taps=()):
    sizes = {"hidden_size": width, "intermediate_size": inner, "depth": depth, "out_hidden_size": out}
    return {"model_type": kind, **sizes, "spatial_merge_size": 2, "deepstack_visual_indexes": list(taps)}


def linear(value_heads):
    sizes = {"key_head_dim": 128, "value_head_dim": 128, "num_key_heads": 16, "num_value_heads": value_heads}
    return {f"linear_{key}": value for key, value in (sizes | {"conv_kernel_dim": 4}).items()} | {"head_dim": 256}


def experts(count, used, inner, **more):
    return {"num_experts": count, "num_experts_per_tok": used, "moe_intermediate_size": inner, **more}


def gemma4(sizes, period, window, **more):
    kinds = ["sliding_attention" if number % period else "full_attention" for number in range(1, sizes[2] + 1)]
    more = {"hidden_size_per_layer_input": 0, "head_dim": 256, "global_head_dim": 512, **more}
    return shape("gemma4_text", *sizes, 262144, layer_types=kinds, sliding_window=window, **more)


LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
ROUTED = {"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
OSS = {"head_dim": 64, "num_local_experts": 32, "num_experts_per_tok": 4, "sliding_window": 128}
SMALL_GEMMA = {"hidden_size_per_layer_input": 256, "num_kv_shared_layers": 20, "use_double_wide_mlp": True}
GEMMA_EXPERTS = {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}
GEMMA_EXPERTS |= {"attention_k_eq_v": True, "num_global_key_value_heads": 2}

CONFIGS = {
    "Qwen2.5-7B": shape("qwen2", 3584, 18944, 28, 28, 4, 152064, max_position_embeddings=32768),
    "DeepSeek-V3": shape("deepseek_v3", 7168, 18432, 61, 128, 128, 129280, first_k_dense_replace=3, **LATENT, **ROUTED),
    "gpt-oss-20b": shape("gpt_oss", 2880, 2880, 24, 64, 8, 201088, **OSS),
    "Gemma-3-12B": multimodal(
        "gemma3",
        shape("gemma3_text", 3840, 15360, 48, 16, 8, None, sliding_window=1024),
        encoder("siglip_vision_model", 1152, 4304, 27, 16, image_size=896, patch_size=14, vision_use_head=False),
    ),
    "Gemma-4-E2B": multimodal(
        "gemma4",
        gemma4((1536, 6144, 35, 8, 1), 5, 512, **SMALL_GEMMA),
        encoder("gemma4_vision", 768, 3072, 16, 12),
        audio_config=encoder("gemma4_audio", 1024, None, 12, 8),
    ),
    "Gemma-4-26B-A4B": multimodal(
        "gemma4",
        gemma4((2816, 2112, 30, 16, 8), 6, 1024, **GEMMA_EXPERTS),
        encoder("gemma4_vision", 1152, 4304, 27, 16, num_key_value_heads=16, head_dim=72),
    ),
    "Qwen3-Next-80B-A3B": shape(
        "qwen3_next",
        2048,
        5120,
        48,
        16,
        2,
        151936,
        **linear(32),
        **experts(512, 10, 512, shared_expert_intermediate_size=512),
    ),
    "Qwen3.5-9B": multimodal(
        "qwen3_5",
        shape("qwen3_5_text", 4096, 12288, 32, 16, 4, 248320, **linear(32), mamba_ssm_dtype="float32"),
        qwen_vision("qwen3_5", 1152, 4304, 27, 4096),
    ),
    "Qwen3.5-397B-A17B": multimodal(
        "qwen3_5_moe",
        shape(
            "qwen3_5_moe_text",
            4096,
            None,
            60,
            32,
            2,
            248320,
            **linear(64),
            **experts(512, 10, 1024, shared_expert_intermediate_size=1024),
        ),
        qwen_vision("qwen3_5_moe", 1152, 4304, 27, 4096),
    ),
    "Qwen3-VL-8B": multimodal(
        "qwen3_vl",
        shape("qwen3_vl_text", 4096, 12288, 36, 32, 8, 151936, head_dim=128),
        qwen_vision("qwen3_vl", 1152, 4304, 27, 4096, (8, 16, 24)),
        tie_word_embeddings=False,
    ),
    "Mistral-Small-3.1-24B": multimodal(
        "mistral3",
        shape("mistral", 5120, 32768, 40, 32, 8, 131072, head_dim=128, sliding_window=None),
        encoder("pixtral", 1024, 4096, 24, 16, patch_size=14),
        tie_word_embeddings=False,
    ),
}
