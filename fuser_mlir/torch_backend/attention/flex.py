"""Writes `flex_attention` as plain math, whose gradient AOTAutograd then derives.

Dynamo has traced `score_mod` and `mask_mod` into graphs on one score and its four positions: the
batch, the head, the query and the key.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from fuser_mlir.errors import FuserError
from fuser_mlir.torch_backend.attention.matching import chain_obstacle
from fuser_mlir.torch_backend.attention.plain_math import (
    Softmax,
    in_memory_order,
    product,
    repeat_heads,
)
from fuser_mlir.torch_backend.dtypes import math_dtype
from fuser_mlir.torch_backend.nodes import aten

_AXES = (0, 1, 2, 3)
_NO_BLOCKS = 1 << 30
"""torch gives this block size to a call without a block mask."""


def flex_attention(
    chains: bool,
    dtype: torch.dtype,
    order: list[int],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: object,
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result, and each row's log-sum-exp and maximum in base 2, as torch's op does.

    `chains` tells whether any may form. `dtype` is the result's, which autocast may have chosen,
    and `order` has its axes in memory.
    """
    with torch.autocast(query.device.type, enabled=False):
        q = query.to(dtype)
        k, v = (repeat_heads(x.to(dtype), q.size(1)) for x in (key, value))
        scores = _unrounded_scores(q, k, v, chains) * scale
        scores = _apply(score_mod, scores, [scores], score_captures).to(scores.dtype)
        masks: list[Tensor] = []
        if _hides_something(mask_mod := block_mask[-1]):
            masks.append(_apply(mask_mod, scores, [], mask_captures))
        if tuple(block_mask[-3:-1]) != (_NO_BLOCKS, _NO_BLOCKS):
            masks.append(_listed(block_mask, scores.shape))
        if masks:
            scores = torch.where(reduce(operator.and_, masks), scores, -math.inf)
        weights, peak, total = Softmax.apply(scores, None)  # pyright: ignore[reportGeneralTypeIssues]
        result = in_memory_order(product(weights.to(dtype), v), order)
        return result, (peak + total.log())[..., 0] / math.log(2), peak[..., 0] / math.log(2)


def _unrounded_scores(q: Tensor, k: Tensor, v: Tensor, chains: bool) -> Tensor:
    """A chain keeps its sums in f32. Where there will be none, the operands are widened."""
    sizes = q.size(0) * q.size(1), q.size(2), *k.shape[2:], v.size(3)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v))
    wide = math_dtype(q.dtype)
    if not chains or chain_obstacle(q.dtype, q.device, sizes, trains):
        q, k = q.to(wide), k.to(wide)
    return product(q, k.mT).to(wide)


def _hides_something(mask_mod: GraphModule) -> bool:
    """torch's default returns `batch.new_ones(())`."""
    return mask_mod.graph.output_node().all_input_nodes[0].target != "new_ones"


def _listed(block_mask: Sequence[Any], shape: Sequence[int]) -> Tensor:
    """Tells for each score whether the mask lists its block, be it as a partial or as a full one.

    The lists may leave out blocks that `mask_mod` would show, as those of `from_kv_blocks` do.
    """
    (rows, keys), (height, width) = shape[2:], map(int, block_mask[-3:-1])
    entries: list[Tensor] = []
    for counts, indices in block_mask[2:4], block_mask[4:6]:
        if counts is not None:
            is_used = torch.arange(indices.size(-1), device=counts.device) < counts[..., None]
            entries.append(torch.where(is_used, indices, -1))
    columns = torch.arange((keys + width - 1) // width, device=entries[0].device)
    listed = (torch.cat(entries, -1)[..., None, :] == columns[:, None]).any(-1)
    listed = listed[(None,) * (len(shape) - listed.ndim)]
    for axis in 0, 1:
        if listed.size(axis) not in (1, shape[axis]):  # torch's kernels cycle through such an axis
            positions = torch.arange(shape[axis], device=listed.device)
            listed = listed.index_select(axis, positions % listed.size(axis))
    if listed.size(2) < (needed := (rows + height - 1) // height):
        raise FuserError(
            f"flex_attention: block_mask has {listed.size(2)} rows of blocks, and {rows} queries "
            f"need {needed}"
        )
    listed = listed[:, :, :needed, None, :, None]
    return listed.expand(-1, -1, -1, height, -1, width).flatten(4).flatten(2, 3)[..., :rows, :keys]


class _Mapped(NamedTuple):
    """The tensor's leading axes are these axes of the scores, in ascending order."""

    tensor: Tensor
    axes: tuple[int, ...]


def _apply(
    body: GraphModule, scores: Tensor, leading: Sequence[Tensor], captures: Sequence[Any]
) -> Tensor:
    """Evaluates a body for each score. `leading` holds the scores if the body takes them."""
    parameters = body.graph.find_nodes(op="placeholder")
    positions = parameters[len(leading) :][: len(_AXES)]
    captured = dict(zip(parameters[len(leading) + len(_AXES) :], captures, strict=True))
    mapped = {node: _Mapped(x, _AXES) for node, x in zip(parameters, leading, strict=False)}
    for axis, node in enumerate(positions):
        mapped[node] = _Mapped(torch.arange(scores.size(axis), device=scores.device), (axis,))
    mapped |= _plain_lookups(body, positions, captured, scores.shape)

    def for_one_score(*values: Tensor) -> Tensor:
        return _Body(body).run(initial_env=captured | dict(zip(mapped, values, strict=True)))

    function = for_one_score
    for axis in reversed(_AXES):
        in_dims = tuple(0 if axis in each.axes else None for each in mapped.values())
        function = torch.vmap(function, in_dims)
    return function(*(each.tensor for each in mapped.values()))


def _plain_lookups(
    body: GraphModule, positions: Sequence[Node], captured: dict[Node, Any], shape: Sequence[int]
) -> dict[Node, _Mapped]:
    """Finds the lookups such as `bias[head, query][key]`, which are views and need no gather."""
    known = {node: _Mapped(x, ()) for node, x in captured.items() if isinstance(x, Tensor)}
    for node in body.graph.find_nodes(op="call_function", target=operator.getitem):
        source, indices = node.args[0], _as_tuple(node.args[1])
        if source not in known or not all(index in positions for index in indices):
            continue
        table, used = known[source]
        axes = (*used, *map(positions.index, indices))
        if len(set(axes)) == len(axes) and all(
            size >= shape[axis] for size, axis in zip(table.shape, axes, strict=False)
        ):
            table = table[tuple(slice(shape[axis]) for axis in axes)]
            order = sorted(range(len(axes)), key=axes.__getitem__)
            table = table.permute(*order, *range(len(axes), table.ndim))
            known[node] = _Mapped(table, tuple(sorted(axes)))
    return {node: found for node, found in known.items() if node not in captured}


class _Body(Interpreter):
    """Indexes by a tensor of rank 0 as by any other, where Python would ask for its value."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        indices = _as_tuple(args[1]) if target is operator.getitem else ()
        if not any(isinstance(index, Tensor) for index in indices):
            return super().call_function(target, args, kwargs)
        table = args[0][tuple(slice(None) if isinstance(i, Tensor) else i for i in indices)]
        kept = (index for index in indices if not isinstance(index, int | torch.SymInt))
        return aten.index(table, [i if isinstance(i, Tensor) else None for i in kept])


def _as_tuple(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)
