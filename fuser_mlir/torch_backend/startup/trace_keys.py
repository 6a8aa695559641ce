"""Decides which graphs from Dynamo may use AOTAutograd's cache, and completes torch's key for them.

torch's key has the graph's code, the inputs' layouts and torch's configuration. It lacks whatever
Python runs during the trace, such as the gradient of a custom op, and how the inputs alias. An edit
there would leave a stale entry, so such a graph is traced every time.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_cacheable
from torch._inductor import config as inductor_config
from torch._ops import OperatorBase, OpOverload, OpOverloadPacket
from torch.backends import cuda, cudnn
from torch.fx import GraphModule, Node

from fuser_mlir.runtime import cache_files
from fuser_mlir.runtime.plans.disk_cache import COMPILER_DIGEST
from fuser_mlir.torch_backend.nodes import op_name

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def trace_key(module: GraphModule, inputs: Sequence[Any], choices: object) -> dict[str, str] | None:
    """Returns what torch takes as further functions that it may cache, each with its digest.

    These are the functions of ours that the graph calls. One more entry stands for all else.
    """
    is_on = cache_files.root() is not None and not torch._dynamo.config.caching_precompile
    parts = [part for part in module.modules() if isinstance(part, GraphModule)]
    nodes = [node for part in parts for node in part.graph.nodes]
    if not (is_on and _are_plain_and_apart(inputs) and all(map(_is_self_contained, nodes))):
        return None
    ours = (node.target for node in nodes if _is_ours(node.target))
    key = {f"{function.__module__}.{function.__name__}": "" for function in ours}
    try:
        with inductor_config.patch(unsafe_marked_cacheable_functions=key):
            for part in parts:  # torch looks only at the outermost
                check_cacheable(part)
    except BypassAOTAutogradCache:
        return None
    facts = [COMPILER_DIGEST, choices, *_settings(), *map(_role, inputs), *map(_notes, nodes)]
    return key | {__name__: cache_files.digest(ascii(facts).encode())}


def _are_plain_and_apart(inputs: Sequence[Any]) -> bool:
    tensors = [value for value in inputs if not isinstance(value, torch.SymInt)]
    if not all(type(x) in _PLAIN_TENSORS and x.layout is torch.strided for x in tensors):
        return False
    return len({x.untyped_storage()._cdata for x in tensors}) == len(tensors)


def _is_self_contained(node: Node) -> bool:
    """Returns whether a node's text says all that its trace depends on."""
    target = node.target
    if node.op == "get_attr":
        return isinstance(getattr(node.graph.owning_module, str(target), None), GraphModule)
    if node.op == "call_module" or isinstance(node.meta.get("example_value"), torch.SymFloat):
        return False  # the trace may fix a float's value
    if isinstance(target, OpOverload | OpOverloadPacket):
        return str(target).startswith(("aten.", "prims."))
    return not isinstance(target, OperatorBase) or op_name(node) == "tag_activation_checkpoint"


def _is_ours(target: Any) -> bool:
    is_plain = inspect.isfunction(target) and not target.__closure__
    return is_plain and target.__module__.startswith("fuser_mlir.torch_backend.")


def _settings() -> Iterator[object]:
    """Yields the global state that chooses the types or the kernels of torch's composite ops."""
    yield torch.get_default_dtype(), torch.is_inference_mode_enabled()
    for kind in ("cpu", "cuda"):
        yield torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
    yield cudnn.enabled, torch.backends.mkldnn.enabled
    yield [torch._C._get_fp32_precision_getter("cuda", op) for op in ("conv", "matmul")]
    yield cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.math_sdp_enabled()
    yield cuda.cudnn_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()


def _role(value: Any) -> object:
    """The partitioner takes a parameter for constant between the passes, unlike a buffer."""
    return type(value).__name__, getattr(value, "is_leaf", None)


def _notes(node: Node) -> object:
    """Errors and reports name the user's lines and modules, so a graph that has moved is new."""
    modules = [*(node.meta.get("nn_module_stack") or {}).values()]
    return node.meta.get("stack_trace"), modules, node.meta.get("custom")
