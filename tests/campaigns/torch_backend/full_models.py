"""Compiles two layers of each architecture at its published width, for a GPU, and runs no kernel.

    python -m tests.campaigns.torch_backend.full_models FIRST_SEED COUNT

Real sizes reach schedules that the simulator is too slow for. The seed chooses the model, the
batch, the types, the GPU and the mode.
"""

import inspect
import random
from unittest import mock

import torch
import transformers
from torch.utils._pytree import tree_map

from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.target.device import DEVICES
from fuser_mlir.torch_backend import compiler, fused_call, joint_calls
from fuser_mlir.torch_backend.nodes import example, hint, traced_shape_and_strides
from tests.campaigns.architectures import planning_for
from tests.campaigns.seeds import main
from tests.campaigns.torch_backend.models import NAMES
from tests.support.compiling import compiled

_DEPTHS = "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers".split()
_LENGTHS = {"canine": 200, "clip_text_model": 77, "nystromformer": 500}
_LENGTHS |= dict.fromkeys(("mamba", "recurrent_gemma", "rwkv"), 4)  # these loop in Python
_OWN = {
    "deepseek_v3": {"first_k_dense_replace": 1, "n_routed_experts": 16},
    "efficientnet": {"depth_coefficient": 0.25},
    "esm": {"vocab_size": 33, "pad_token_id": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "gpt_oss": {"num_local_experts": 8},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "umt5": {"num_decoder_layers": 2},
}


def shallow_model(name, dtype, **settings):
    """Its weights are never written, so they take no memory."""
    changes = {}
    for key, value in transformers.AutoConfig.for_model(name).to_dict().items():
        if key in _DEPTHS:
            changes[key] = 2
        elif key == "depths" and isinstance(value, list | tuple):
            changes[key] = [min(depth, 2) for depth in value]
        elif key == "layerdrop":
            changes[key] = 0.0
    config = transformers.AutoConfig.for_model(name, **changes | _OWN.get(name, {}))
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config, **settings).to(dtype)
    model.to_empty(device="cpu")
    for buffer in model.buffers():
        buffer.zero_()
    return model


def batch_for(model, size, length):
    config, parameters = model.config, inspect.signature(model.forward).parameters
    ids = torch.full((size, length), 3)
    batch = {"decoder_input_ids": ids.clone()} if "decoder_input_ids" in parameters else {}
    if "pixel_values" in parameters:
        side = getattr(config, "image_size", 224)
        return {"pixel_values": torch.empty(size, 3, side, side, dtype=model.dtype)}
    if "input_values" in parameters:
        return {"input_values": torch.empty(size, 320 * length + 4000, dtype=model.dtype)}
    if "input_features" in parameters:
        return batch | {"input_features": torch.empty(size, 80, 3000, dtype=model.dtype)}
    masks = {"attention_mask": torch.ones_like(ids)} if "attention_mask" in parameters else {}
    return batch | masks | {"input_ids": ids}


def stand_in(node):
    value = example(node)
    if not isinstance(value, torch.Tensor):
        return hint(value) if isinstance(value, torch.SymInt) else value
    tensor = torch.empty_strided(*traced_shape_and_strides(value), dtype=value.dtype)
    return tensor if tensor.is_floating_point() else tensor.fill_(0)


def check(seed):
    """Returns the schedulers of the kernels."""
    choose, name, reached = random.Random(seed), NAMES[seed % len(NAMES)], set()
    device = DEVICES[choose.choice(["h100"] * 6 + ["a100", "b200"])]
    dtype, autocasts = choose.choice(
        [(torch.bfloat16, False)] * 3 + [(torch.float16, False), (torch.float32, True)]
    )
    trains, dynamic = choose.random() < 0.6, choose.random() < 0.25
    dynamic &= "swin" not in name  # torch takes minutes to trace its symbolic windows
    settings = {"attn_implementation": "eager"} if choose.random() < 0.4 else {}
    size, length = choose.choice([1, 2, 3, 8, 16]), choose.choice([1, 77, 128, 200, 500, 512])
    length = _LENGTHS.get(name, length)
    print(seed, name, dtype, f"{size=} {length=} {trains=} {dynamic=}", settings, flush=True)

    def only_compile(attributes, graph, steps, calls):
        for call in dict.fromkeys(calls.values()):
            found = call.compilation()()
            if isinstance(call, fused_call.FusedCall):
                reached.update(kernel.scheduler for kernel in found[0].kernels)
        results = graph.output_node().args[0]
        return mock.Mock(code="", run=lambda inputs: tree_map(stand_in, list(results)))

    model = shallow_model(name, dtype, **settings).train(trains)
    with (
        planning_for(device),
        mock.patch.multiple(compiler, host_function=only_compile, prepared=lambda host: host.run),
        mock.patch.object(fused_call, "traced_target", lambda _: Target(device, True)),
        mock.patch.object(joint_calls, "traced_target", lambda _: Target(device, True)),
        torch.set_grad_enabled(trains),
    ):
        with torch.autocast("cpu", torch.bfloat16, autocasts):
            output = compiled(model, dynamic=dynamic)[0](**batch_for(model, size, length))[0]
        if trains:
            output.backward(torch.empty_like(output))
    return reached


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    main(check)
