"""Gives pools and depthwise convolutions calls of their own, which fusions can take.

A convolution is a library call unless it is depthwise. A max pool returns 64-bit indices, which
mostly only its gradient reads: that gets the number of the winning tap instead, in far fewer bytes.
Each function here also runs in torch, should a fusion refuse it.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fuser_mlir.dialects.fuser.windows import MAX_TAPS
from fuser_mlir.torch_backend.nodes import aten, example, operand

TAP_TYPE = torch.int8
_MAX_LEARNED_TAPS = 49
"""With more taps, the partial sums of a weight's gradient would outweigh the inputs."""
_MAX_MULTIPLIER = 4
_MAX_QUICK_TAPS = 25
"""A larger filter takes about a second to compile."""

_MAX_POOLS = {
    aten.max_pool2d_with_indices.default: (
        aten.max_pool2d.default,
        aten.max_pool2d_with_indices_backward.default,
    ),
    aten.max_pool3d_with_indices.default: (
        aten.max_pool3d.default,
        aten.max_pool3d_with_indices_backward.default,
    ),
}
Ints = Sequence[int]


def depthwise_conv(
    x: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    return aten.convolution(x, weight, None, stride, padding, dilation, False, [0], x.shape[1])


def depthwise_input_gradient(grad: Tensor, weight: Tensor, size: Ints, *geometry: Ints) -> Tensor:
    """`size` is the input's shape without the batch. `geometry` is as in `depthwise_conv`."""
    shape = [len(grad), *size]
    return _gradients(grad, grad.new_empty(shape), weight, geometry, [True, False])[0]


def depthwise_weight_gradient(grad: Tensor, x: Tensor, kernel: Ints, *geometry: Ints) -> Tensor:
    weight = grad.new_empty([grad.shape[1], 1, *kernel])
    return _gradients(grad, x, weight, geometry, [False, True])[1]


def _gradients(
    grad: Tensor, x: Tensor, weight: Tensor, geometry: Sequence[Ints], wanted: list[bool]
) -> Sequence[Tensor]:
    settings = *geometry, False, [0], x.shape[1], [*wanted, False]
    return aten.convolution_backward(grad, x, weight, None, *settings)


def _window_starts(like: Tensor, kernel: Ints, stride: Ints, padding: Ints) -> list[Tensor]:
    """Returns, for each pooled axis, the index at which each window starts."""
    lengths = like.shape[-len(kernel) :]
    starts = (
        torch.arange(n, device=like.device) * s - p
        for n, s, p in zip(lengths, stride, padding, strict=True)
    )
    return list(torch.meshgrid(*starts, indexing="ij"))


def max_pool_with_taps(
    x: Tensor, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    """Returns each window's maximum, and the row-major number of the tap that it lies at."""
    pool = aten.max_pool2d_with_indices if len(kernel) == 2 else aten.max_pool3d_with_indices
    values, indices = pool(x, kernel, stride, padding, dilation, ceil_mode)
    places = torch.unravel_index(indices, x.shape[-len(kernel) :])
    taps = torch.zeros_like(indices)
    for axis, start in enumerate(_window_starts(indices, kernel, stride, padding)):
        taps.mul_(kernel[axis]).add_((places[axis] - start) // dilation[axis])
    return values, taps.to(TAP_TYPE)


def max_pool_taps_backward(
    grad: Tensor,
    taps: Tensor,
    size: Ints,
    kernel: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
) -> Tensor:
    """Returns a max pool's gradient. `size` has the sizes of the pooled axes."""
    places, indices = torch.unravel_index(taps.long(), kernel), 0
    for axis, start in enumerate(_window_starts(taps, kernel, stride, padding)):
        indices = indices * size[axis] + start + places[axis] * dilation[axis]
    first = grad.ndim - len(kernel)
    result = grad.new_zeros(*grad.shape[:first], math.prod(size))
    result.scatter_add_(-1, torch.as_tensor(indices).flatten(first), grad.flatten(first))
    return result.unflatten(-1, size)


def is_large_filter(node: Node) -> bool:
    is_filter = node.target in (depthwise_conv, depthwise_input_gradient)
    return is_filter and math.prod(example(node.args[1]).shape[2:]) > _MAX_QUICK_TAPS


def expose_windows(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in _MAX_POOLS:
            _split_max_pool(node)
        elif node.target is aten.convolution.default:
            _expose_convolution(node)
        elif node.target is aten.convolution_backward.default:
            _expose_gradients(node)


def _replace(old: Node, place: Node, target: Callable[..., Any], *args: Any) -> Node:
    """Replaces a node by a call that is inserted ahead of `place`."""
    with old.graph.inserting_before(place):
        new = old.graph.call_function(target, args)
    new.meta = place.meta | {"val": example(old)}
    new.meta.pop("tensor_meta", None)
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
    return new


def _results(node: Node, position: int) -> list[Node]:
    return [u for u in node.users if u.target is operator.getitem and u.args[1] == position]


def _is_depthwise(x: Tensor, weight: Tensor, transposed: Any, groups: Any) -> bool:
    """Larger filters, or more of them for a channel, do more math than a fusion keeps up with."""
    if not all(isinstance(size, int) for size in (groups, *weight.shape)):
        return False
    is_few = len(weight) <= _MAX_MULTIPLIER * groups
    return (
        not transposed
        and weight.shape[1] == 1
        and (len(weight) == groups or (isinstance(x.shape[1], int) and is_few))
        and math.prod(weight.shape[2:]) <= MAX_TAPS
        and x.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    )


def _expose_convolution(node: Node) -> None:
    x, weight, bias, stride, padding, dilation, transposed, _, groups = node.args
    if bias is None and _is_depthwise(example(x), example(weight), transposed, groups):
        _replace(node, node, depthwise_conv, x, weight, stride, padding, dilation)


def _expose_gradients(node: Node) -> None:
    arguments: Any = node.args
    grad, x, weight, _, *geometry, transposed, _, groups, wanted = arguments
    if not _is_depthwise(example(x), example(weight), transposed, groups):
        return
    kernel = list(example(weight).shape[2:])
    fused = [wanted[0], wanted[1] and math.prod(kernel) <= _MAX_LEARNED_TAPS, False]
    for result in _results(node, 0) if fused[0] else ():
        size = [groups, *(_size(x, dim, node) for dim in range(-len(kernel), 0))]
        _replace(result, node, depthwise_input_gradient, grad, weight, size, *geometry)
    for result in _results(node, 1) if fused[1] else ():
        _replace(result, node, depthwise_weight_gradient, grad, x, kernel, *geometry)
    node.update_arg(10, [asked and not done for asked, done in zip(wanted, fused, strict=True)])
    node.meta["val"] = tuple(
        None if done else v for v, done in zip(example(node), fused, strict=True)
    )
    if not node.users:
        node.graph.erase_node(node)


def _split_max_pool(node: Node) -> None:
    values_only, backward = _MAX_POOLS[node.target]
    x, rank = operand(node), 2 if values_only is aten.max_pool2d.default else 3
    given: list[Any] = [*node.args[1:], *[[], [0], [1], False][len(node.args) - 2 :]]
    given[1] = given[1] or given[0]
    lists = [[entry] if isinstance(entry, int) else list(entry) for entry in given[:4]]
    geometry = [entries * (rank // len(entries)) for entries in lists]
    gradients = [user for indices in _results(node, 1) for user in indices.users]
    if (
        node.kwargs
        or not all(isinstance(size, int) for size in geometry[0])
        or any(user.target is not backward or user.args[1] is not x for user in gradients)
        or (gradients and math.prod(geometry[0]) > MAX_TAPS)
    ):
        return
    if not gradients:
        for values in _results(node, 0):
            _replace(values, node, values_only, x, *geometry, given[4])
        return
    node.target, node.args = max_pool_with_taps, (x, *geometry, given[4])
    node.meta["val"] = example(node)[0], example(node)[1].to(TAP_TYPE)
    size = [_size(x, dim, node) for dim in range(-rank, 0)]
    for taps in _results(node, 1):
        taps.meta["val"] = example(node)[1]
        taps.meta.pop("tensor_meta", None)
        for user in list(taps.users):
            _replace(user, user, max_pool_taps_backward, user.args[0], taps, size, *geometry)


def _size(tensor: Node, dim: int, place: Node) -> int | Node:
    size = example(tensor).shape[dim]
    if isinstance(size, int):
        return size
    with place.graph.inserting_before(place):
        node = place.graph.call_function(aten.sym_size.int, (tensor, dim))
    node.meta = {**place.meta, "val": size}
    return node
