"""Shrinks architectures of `transformers`, and compares their results and gradients with eager's.

    python -m tests.campaigns.torch_backend.models [--dtype float32] [--eager-attention] [NAME ...]

The reference is eager mode in the next wider type. A tensor may be off by a few times as much as
eager mode's own is.
"""

import argparse
import copy
import inspect
import sys
import time
import traceback

import torch
import transformers

from tests.support.compiling import DEVICE, compiled, left_to_torch

WORDS, LENGTH, SIDE = 96, 32, 32
NAMES = """
    albert bart beit bloom canine clip_text_model clip_vision_model codegen cohere2 convbert
    convnextv2 deberta-v2 deepseek_v3 dinov2 efficientnet electra esm falcon focalnet
    gemma2 gemma3_text glm4 gpt_bigcode gpt_neo gpt_neox gpt_oss gptj granitemoe hubert levit lfm2
    longformer mamba mamba2 mixtral mobilebert mobilenet_v2 mobilevit modernbert mpnet mpt
    nystromformer olmo2 opt phi3 poolformer qwen2_moe qwen3 recurrent_gemma regnet roformer
    rwkv segformer siglip_vision_model squeezebert stablelm starcoder2 swin swinv2 umt5 wav2vec2
    whisper xglm xlnet
""".split()

_SMALL = {
    1: "num_key_value_heads n_group topk_group n_groups first_k_dense_replace",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers n_head n_heads
        num_decoder_layers num_attention_heads num_heads encoder_attention_heads attention_heads
        decoder_attention_heads num_experts_per_tok num_conv_pos_embedding_groups""",
    4: "num_local_experts num_experts n_routed_experts state_size",
    8: """sliding_window attention_window rotary_dim chunk_size qk_rope_head_dim qk_nope_head_dim
        num_conv_pos_embeddings num_mel_bins""",
    16: "head_dim d_head d_kv v_head_dim kv_lora_rank q_lora_rank",
    32: """hidden_size d_model n_embd embedding_size word_embed_proj_dim lru_width true_hidden_size
        attention_hidden_size intra_bottleneck_size image_size max_source_positions""",
    48: """intermediate_size d_ff ffn_dim d_inner encoder_ffn_dim decoder_ffn_dim
        moe_intermediate_size shared_expert_intermediate_size""",
    WORDS: "vocab_size",
}
_SIZES = {name: size for size, names in _SMALL.items() for name in names.split()}
_RANDOM = ("drop", "jitter", "mask_time_prob")
_STAGES = "hidden_sizes neck_hidden_sizes conv_dim".split()
_OWN = {
    "deepseek_v3": {"num_key_value_heads": 2, "head_dim": 8},
    "codegen": {"n_head": 4},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
    "esm": {"vocab_size": WORDS, "pad_token_id": 0, "position_embedding_type": "rotary"},
    "focalnet": {"embed_dim": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "levit": {"image_size": 64, "patch_size": 16},
    "mamba2": {"num_heads": 4},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "regnet": {"groups_width": 8},
    "squeezebert": {"embedding_size": 32},
    "swin": {"embed_dim": 16, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
    "swinv2": {"embed_dim": 16, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
}


def small_config(name):
    settings = {}
    for key, value in transformers.AutoConfig.for_model(name).to_dict().items():
        is_list = isinstance(value, list | tuple)
        if key in _SIZES and not is_list:
            settings[key] = _SIZES[key]
        elif key in _STAGES and is_list:
            settings[key] = [40 if name == "segformer" else 24] * len(value)
        elif key == "depths" and is_list:
            settings[key] = [1] * len(value)
        elif any(word in key for word in _RANDOM) and isinstance(value, float):
            settings[key] = 0.0
        elif key.endswith("_token_id") and isinstance(value, int):
            settings[key] = min(value, 2)
        elif key == "use_cache":
            settings[key] = False
        elif key == "patch_size" and isinstance(value, int):
            settings[key] = min(value, 4)
    return transformers.AutoConfig.for_model(name, **settings | _OWN.get(name, {}))


def batch_for(model):
    """The second sequence is padded."""
    config, parameters = model.config, inspect.signature(model.forward).parameters
    ids = torch.randint(3, WORDS, (2, LENGTH))
    batch = {"decoder_input_ids": ids.flip(1)} if "decoder_input_ids" in parameters else {}
    if "pixel_values" in parameters:
        side = getattr(config, "image_size", SIDE)
        return {"pixel_values": torch.randn(4, 3, side, side)}
    if "input_values" in parameters:
        return {"input_values": torch.randn(2, 2000)}
    if "input_features" in parameters:
        return batch | {"input_features": torch.randn(2, 8, 2 * LENGTH)}
    mask = torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH - 5]])
    masks = {"attention_mask": mask.long()} if "attention_mask" in parameters else {}
    return batch | masks | {"input_ids": ids}


def step(forward, model, batch, trains):
    """Returns the first output, the gradients and the buffers, by name."""
    batch = {key: x.to(model.dtype) if x.is_floating_point() else x for key, x in batch.items()}
    with torch.set_grad_enabled(trains):
        output = forward(**batch)[0]
    if trains:
        slope = torch.arange(output.numel(), device=DEVICE).sin().view(output.shape)
        output.backward(slope.bfloat16().to(output.dtype))
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"output": output.detach(), **gradients, **dict(model.named_buffers())}


def distance(x, y):
    return (x.double() - y.double()).norm().item()


def mismatches(fast, model, trains):
    """Describes the tensors that are too far off, for a new batch."""
    with torch.device(DEVICE):
        batch = batch_for(model)
    batch = {key: x.bfloat16() if x.is_floating_point() else x for key, x in batch.items()}
    model.zero_grad()
    wider = torch.float32 if model.dtype.itemsize == 2 else torch.float64
    plain, exact = copy.deepcopy(model), copy.deepcopy(model).to(wider)
    exact.set_experts_implementation("eager")  # torch has no grouped product of f64
    wanted, eager = (step(m, m, batch, trains) for m in (exact, plain))
    got = step(fast, model, batch, trains)
    # AOTAutograd gives zeros where eager mode gives no gradient, since an output was not used.
    assert not any(got[key].any() for key in got.keys() - wanted.keys())
    eagers = {key: distance(eager[key], x) for key, x in wanted.items()}
    noise = max(eagers[key] / x.numel() ** 0.5 for key, x in wanted.items() if x.numel())
    wrong = {}
    for key, x in wanted.items():
        assert got[key].dtype == eager[key].dtype and got[key].shape == x.shape, key
        size, error = x.double().norm(), distance(got[key], x)
        floor = 4 * torch.finfo(model.dtype).eps * size + 1e-3 * noise * x.numel() ** 0.5
        if not error <= 4 * eagers[key] + floor:
            wrong[key] = f"{error:.2g}, eager {eagers[key]:.2g}, of {size:.2g}"
    return wrong


def check(name, dtype=torch.bfloat16, trains=True, dynamic=False, **settings):
    """Returns the report of the compile."""
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.AutoModel.from_config(small_config(name), **settings)
    fast, report = compiled(model.to(dtype).train(trains), dynamic=dynamic)
    if mismatches(fast, model, trains):  # one rounding may have changed a router's choice
        assert not (wrong := mismatches(fast, model, trains)), wrong
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--infer", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--eager-attention", action="store_true")
    options = parser.parse_args()
    settings = {"attn_implementation": "eager"} if options.eager_attention else {}
    transformers.logging.set_verbosity_error()
    failures = 0
    for name in options.names:
        start = time.process_time()
        try:
            dtype = getattr(torch, options.dtype)
            report = check(name, dtype, not options.infer, options.dynamic, **settings)
            outcome = f"left to torch: {sorted(left_to_torch(report))}"
        except Exception as error:
            failures += 1
            traceback.print_exc()
            outcome = f"FAILED: {type(error).__name__}: {str(error)[:400]}"
        print(f"{name}, {time.process_time() - start:.0f} s, {outcome}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
