"""Answers questions about an FX node: its example value, what it aliases and where it came from."""

import math
import operator
import os
import re
from collections.abc import Iterator
from itertools import compress
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from fuser_mlir.errors import Location

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

READ_STORAGE = (
    aten.as_strided.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
    aten.view.dtype,
    aten.view_as_complex.default,
)
"""These are the ops that can tell how their first argument lies in its storage."""

_PRODUCTS = {
    getattr(aten, name).default: first
    for first, names in enumerate(
        ("mm bmm mv dot _int_mm _scaled_mm _grouped_mm", "addmm baddbmm addmv")
    )
    for name in names.split()
}
"""Fusions take these products. Each has the position of the first of its two factors."""
_LIBRARY_CALLS = """
    mm bmm addmm addbmm baddbmm vdot _addmm_activation _scaled_mm_v2 _scaled_grouped_mm
    convolution _convolution convolution_backward
""".split()
_ATTENTION = ("_scaled_dot_product_", "_flash_attention_", "_efficient_attention_")
LIBRARY_REASON = "fuser_mlir_library_reason"
"""Under this key, a call of attention has the reason why it stays in torch."""
ATTENTION_CALL = "fuser_mlir_attention_call"
"""Under this key, the math that replaces a call of attention has that call's name."""
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep


def example(argument: Any) -> Any:
    """Returns the fake tensor or symbolic number that a node stands for.

    Anything else is itself.
    """
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def plain_number(value: Any) -> Any:
    """Returns a number of the same Python type as a symbolic one. Anything else is itself."""
    return value.node.pytype() if isinstance(value, torch.types.py_sym_types) else value


def tensors(node: Node) -> list[torch.Tensor]:
    """Returns the examples of a node's tensor results."""
    value = example(node)
    if isinstance(value, dict):  # a user's Triton kernel gives its results by name
        value = list(value.values())
    values = value if isinstance(value, tuple | list) else [value]
    return [result for result in values if isinstance(result, torch.Tensor)]


def hint(size: Any) -> int:
    """Returns a size as it was when the graph was traced. One that depends on data counts as 1."""
    if isinstance(size, int):
        return size
    return 1 if size.node.hint is None else int(size.node.hint)


def traced_shape_and_strides(tensor: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the shape and the strides, as they were when the graph was traced."""
    return tuple(map(hint, tensor.shape)), tuple(map(hint, tensor.stride()))


def axes_by_stride(tensor: torch.Tensor) -> list[int]:
    """Returns the axes, outermost first.

    Dense in this order, even those of size 1 get their strides.
    """
    keys = [
        (-stride, size == 1) for size, stride in zip(*traced_shape_and_strides(tensor), strict=True)
    ]
    return sorted(range(tensor.ndim), key=keys.__getitem__)


def has_data_dependent_shape(tensor: torch.Tensor) -> bool:
    """Returns whether a size or a stride depends on the data.

    The offset may, as a loop's rows do.
    """
    return has_free_unbacked_symbols((*tensor.shape, *tensor.stride()))


def follows_from_shapes(node: Node) -> bool:
    """Returns whether a call's numbers and layouts follow from those of its operands."""
    if node.target is aten.sym_storage_offset.default:
        return False
    is_arithmetic = isinstance(example(node), (int, float, *torch.types.py_sym_types))
    is_known = isinstance(node.target, OpOverload) or is_arithmetic or node.op == "get_attr"
    return (is_known or node.target in (operator.getitem, write_view)) and not any(
        isinstance(value, (torch.Tensor, *torch.types.py_sym_types))
        and has_free_unbacked_symbols(value)
        for value in tree_leaves(example(node))
    )


def elements(node: Node) -> int:
    """Returns how many distinct elements a node's largest result has."""
    counts = (math.prod(compress(*traced_shape_and_strides(tensor))) for tensor in tensors(node))
    return max([1, *counts])


def nbytes(node: Node) -> int:
    return elements(node) * sum(tensor.element_size() for tensor in tensors(node))


def is_view(node: Node) -> bool:
    """Returns whether a node's result shares the storage of its first argument."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    return isinstance(node.target, OpOverload) and (
        node.target.is_view or node.target is aten._unsafe_view.default
    )


def operand(node: Node) -> Node:
    """Returns the first argument, which is a node."""
    assert isinstance(node.args[0], Node)
    return node.args[0]


def storage_of(node: Node) -> Node:
    """Returns the node whose result a chain of views looks at."""
    while is_view(node):
        node = operand(node)
    return node


def readers(node: Node) -> Iterator[Node]:
    """Returns the users of a value and of its views."""
    stack = [node]
    while stack:
        for user in stack.pop().users:
            yield user
            if is_view(user):
                stack.append(user)


def write_view(target: torch.Tensor, source: torch.Tensor, view: Any, *where: Any) -> torch.Tensor:
    """Copies into a view.

    It returns the whole target, so that later readers are ordered after it.
    """
    view(target, *where).copy_(source)
    return target


def is_mutation(node: Node) -> bool:
    target = node.target
    return target is write_view or (isinstance(target, OpOverload) and target._schema.is_mutable)


def is_partial_write(node: Node) -> bool:
    """Returns whether a call writes to a part of its first argument, and stands for all of it."""
    return node.meta.get("is_partial_write", False)


def written(node: Node) -> list[Node]:
    """Returns the arguments that a call overwrites."""
    if not is_mutation(node):
        return []
    if not isinstance(node.target, OpOverload):
        return [operand(node)]
    found: list[Node] = []
    for position, formal in enumerate(node.target._schema.arguments):
        if formal.alias_info and formal.alias_info.is_write:
            map_arg(
                node.args[position] if position < len(node.args) else node.kwargs.get(formal.name),
                found.append,
            )
    return found


def does_work(node: Node) -> bool:
    """Returns whether a call runs a kernel, unlike a view or arithmetic on sizes."""
    return bool(tensors(node)) and not is_view(node) and node.target is not operator.getitem


def op_name(node: Node) -> str:
    """Returns the name of a node's op. A custom op that writes in place is found in its wrapper."""
    target = node.target
    if getattr(target, "__name__", "").startswith("auto_functionalized"):
        target = node.args[0]
    return str(target) if isinstance(target, OpOverload) else getattr(target, "__name__", "")


def is_product(node: Node) -> bool:
    return node.target in _PRODUCTS


def is_chain(node: Node) -> bool:
    """Returns whether a call stands for a chain of products, such as attention."""
    return "chain" in node.meta


def is_plain_product(node: Node) -> bool:
    """Returns whether a product is the builder's `matmul`, or its `linear` with a bias."""
    if node.target is not aten.addmm.default:
        return node.target in (aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
    is_scaled = any(not isinstance(x, int | float) or x != 1 for x in node.kwargs.values())
    return not is_scaled and example(operand(node)).shape == example(node).shape[1:]


def factors(product: Node) -> list[Node]:
    """Returns the two matrices that a product multiplies."""
    first = _PRODUCTS[product.target]
    return [x for x in product.args[first : first + 2] if isinstance(x, Node)]


def is_generated(product: Node) -> bool:
    """Returns whether the option `library=False` applies to a product."""
    return product.meta.get("is_generated", False)


def is_library_call(node: Node) -> bool:
    """Returns whether it is a convolution, attention or a product that has no rule."""
    if is_product(node):
        return False
    namespace, _, name = op_name(node).rpartition(".")[0].partition(".")
    return namespace == "aten" and (name in _LIBRARY_CALLS or name.startswith(_ATTENTION))


def is_checkpointed(node: Node) -> bool:
    """Returns whether a checkpoint asks the backward pass to compute a value again."""
    policies = CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE
    return node.meta.get("recompute") in policies


def is_rounded(node: Node) -> bool:
    """Returns whether a fusion must round a 16-bit value, as `rounding.py` has decided."""
    return node.meta.get("is_rounded", False)


def is_decisive(node: Node) -> bool:
    """Returns whether a 16-bit value leads to a decision, so that it must not be approximated."""
    return node.meta.get("is_decisive", False)


def module_source_of(node: Node) -> Location:
    """Names the module of an op that has no line of the user's, as `model.0 (LayerNorm)`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return Location("model", 0, 0)
    path, kind = [*stack.values()][-1]
    name = re.sub(r"^[LG]\['.*?'\]", "model", path)
    return Location(f"{name} ({getattr(kind, '__name__', kind)})", 0, 0)


def source_of(node: Node) -> Location | None:
    """Returns the innermost line of the model that is not torch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    file, line = next((f for f in reversed(frames) if not f[0].startswith(_TORCH)), (None, 0))
    return None if file is None else Location(file, int(line), 1)
