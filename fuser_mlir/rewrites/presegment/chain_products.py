"""Prepares a chain of products to run as one kernel, which never stores the scores between them.

The chain gets a copy of whatever it shares with other ops, since recomputing a tile of scores is
cheaper than loading it. Its maximum and its sum of exponentials become two reductions again, as the
sum is then that of the weights. A constant factor of the scores moves behind the maximum:

    x = where(visible, s * c, -inf)              z = where(visible, s, -inf)
    exp(x - max(x))                        ->    exp((z - max(z)) * c)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.chains import Chain, find_chains, marked_chains, sources_of
from fuser_mlir.analysis.online import Weights, weights_of
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    CastOp,
    ContractOp,
    LibraryProductOp,
    ProductOp,
    ReduceOp,
    TensorOp,
    type_of,
)
from fuser_mlir.dialects.inspection import users_of
from fuser_mlir.dialects.program import consult_sizes, device_of, unscheduled_functions
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import at_most, equal
from fuser_mlir.domain.symbolic.expr import Expr, product, total
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.expansion.tensors import Tensors
from fuser_mlir.rewrites.patterns import (
    Rewrite,
    apply_rules,
    erase_dead_ops,
    is_output,
    replace_results,
)
from fuser_mlir.rewrites.presegment.chain_math import (
    cheaper_math,
    fewer_factors,
    relax_chain,
    unscaled,
)
from fuser_mlir.target.device import BULK_COPY_GRANULE, Device
from fuser_mlir.target.instructions import INSTRUCTIONS

MAX_WIDTH = 256
"""A thread's registers hold a row of this many sums, and shared memory a tile of as many terms."""
MIN_KEYS = 32


def fits(sizes: Sizes, chain: Chain) -> bool:
    return all(map(_is_approximate, chain.seconds)) and has_room(sizes, chain)


def has_room(sizes: Sizes, chain: Chain) -> bool:
    """The operands must be no results, since they would then be stored anyway."""
    if not all(map(_can_be_generated, (*chain.firsts, *chain.seconds))):
        return False
    if any(is_output(op.operands[position]) for op, position in chain.seconds.items()):
        return False
    terms = [op.type.logical[-1].size for op in chain.firsts]
    columns = [_columns(op, position) for op, position in chain.seconds.items()]
    conditions = (
        *(at_most(width, MAX_WIDTH) for width in (*terms, total(columns))),
        *(equal(width % (BULK_COPY_GRANULE // 2), 0) for width in (*terms, *columns)),
        *(at_most(MIN_KEYS, keys.size) for keys in chain.firsts.values()),
    )
    return all(sizes.holds(condition, if_unknown=False) for condition in conditions)


def runs_chains(device: Device) -> bool:
    return device.arch in INSTRUCTIONS[ParallelType.WGMMA].archs


def _can_be_generated(op: ProductOp) -> bool:
    is_called = isinstance(op, LibraryProductOp) and op.called
    is_narrow = all(op.operand_type(n).dtype.is_half_width_float for n in (0, 1))
    return is_narrow and not is_called and op.type.reduced == (op.type.logical[-1],)


def _is_approximate(op: ProductOp) -> bool:
    return isinstance(op, ContractOp) or bool(op.approx)


def _columns(op: ProductOp, computed: int) -> Expr:
    own = set(op.places(1 - computed)).difference(op.places(computed))
    return product(op.type.logical[place].size for place in own)


def make_private(chain: Chain, order: Sequence[TensorOp]) -> None:
    """Copies the ops that others read too, and those before them.

    A row's values may be shared, unless they are results that the chain only reads.
    """
    members = {*chain.ops, *chain.firsts}
    readers = {*members, *chain.seconds, *chain.row_sums}
    shared: set[object] = set()
    for op in (op for op in reversed(order) if op in members):
        if _is_matrix(op, chain):
            users = users_of(op.result)
            if any(user not in readers or user in shared for user in users):
                shared.add(op)
        elif is_output(op.result) and members.isdisjoint(_reductions_behind(op)):
            shared.add(op)
    for op in (op for op in order if op in shared):
        copy = op.clone()
        Rewriter.insert_op(copy, InsertPoint.after(op))
        readers.add(copy)
        op.result.replace_uses_with_if(
            copy.result, lambda use: use.operation in readers and use.operation not in shared
        )
        copy.operands = [_copy_of(operand, shared) for operand in op.operands]


def _reductions_behind(op: TensorOp) -> list[ReduceOp]:
    return [source for source in sources_of(op.result) if isinstance(source, ReduceOp)]


def _copy_of(value: SSAValue, shared: set[object]) -> SSAValue:
    original = value.owner
    copy = original.next_op if isinstance(original, TensorOp) and original in shared else None
    return copy.results[0] if copy else value


def _is_matrix(op: TensorOp, chain: Chain) -> bool:
    """Returns whether a tensor has about the size of a head's scores, or more."""
    first, keys = next(iter(chain.firsts.items()))
    extents = [axis.extent for axis in type_of(op.result).visible if not axis.is_broadcast]
    is_whole = product(extents) == product(first.type.shape)
    return not isinstance(op, ReduceOp) and (
        is_whole or (len(extents) > 1 and keys.size in extents)
    )


def shifted_by(
    top: SSAValue, scores: SSAValue, axes: Sequence[int], guard: bool, t: Tensors
) -> SSAValue:
    shift = t("where", t("eq", top, -inf), 0.0, top) if guard else top
    return t("sub", scores, t.broadcast(shift, *axes))


def weighed(
    scores: SSAValue, top: SSAValue, axes: Sequence[int], scale: float, guard: bool, t: Tensors
) -> SSAValue:
    """Builds the `Weights` of scores whose maximum along some axes is `top`."""
    shifted = shifted_by(top, scores, axes, guard, t)
    return t.rewrite.apply("exp", shifted if scale == 1 else t("mul", shifted, scale), approx=True)


def separate_peak(weights: Weights, t: Tensors) -> None:
    """Rebuilds the maximum, the weights and their sum, without the scores' constant factor."""
    peak = weights.peak
    keys = peak.type.reduced_positions
    scores, scale = unscaled(peak.operands[0], t.rewrite)
    (top,) = t.reduce("max", [scores], *keys)
    exp = weighed(scores, top, keys, scale * weights.scale, weights.is_guarded, t)
    results = [top if scale == 1 else t("mul", top, scale)]
    if len(peak.results) > 1:
        results.append(t("where", t("eq", top, -inf), 0.0, *t.reduce("add", [exp], *keys)))
    weights.op.result.replace_all_uses_with(exp)
    replace_results(peak, results, t.rewrite)


def _mark_chains(function: FuncOp, sizes: Sizes, relaxed: set[TensorOp]) -> bool:
    """Returns whether there were new ones, and adds their approximate ops to `relaxed`."""
    accepts, products = partial(fits, sizes), Subgraph.of(function).products
    marked = {op for chain in marked_chains(products) for op in (*chain.firsts, *chain.seconds)}
    chains = find_chains([op for op in products if op not in marked], accepts)
    groups = [list(chain.seconds) for chain in chains if marked.isdisjoint(chain.firsts)]
    for seconds in groups:
        for chain in find_chains(seconds, accepts):  # earlier copies may have changed it
            make_private(chain, Subgraph.of(function).ops)
        for chain in find_chains(seconds, accepts):
            relaxed.update(relax_chain(chain, Subgraph.of(function).ops))
            for second in chain.seconds:
                second.update(chained=True)
    return bool(groups)


def _round_alike(chain: Chain, chained: set[ProductOp], fusion: Subgraph) -> None:
    """Makes every copy of the scores round, if one that is stored meets the chain's maximum.

    A rounded score could otherwise exceed the maximum, and get a weight of far more than 1.
    """
    after_peak = fusion.downstream_of(weights.peak for weights in chain.weights)
    for first in chain.firsts:
        copies = [op for op in fusion.products if list(op.operands) == list(first.operands)]
        if after_peak.isdisjoint(fusion.downstream_of(set(copies) - chained)):
            continue
        casts = [use.operation for op in copies for use in op.result.uses]
        for op in (*copies, *casts):
            if isinstance(op, LibraryProductOp | CastOp):
                op.update(approx=False)


def chain_products(function: FuncOp, sizes: Sizes, device: Device) -> None:
    relaxed: set[TensorOp] = set()
    if not _mark_chains(function, sizes, relaxed):
        return
    _mark_chains(function, sizes, relaxed)  # these read the statistics of those, as gradients do
    apply_rules(function, [cheaper_math(relaxed)])
    chains = marked_chains((fusion := Subgraph.of(function)).ops)
    for chain in chains:
        _round_alike(chain, {first for each in chains for first in each.firsts}, fusion)
    found = (weights_of(op) for chain in chains for op in chain.ops if op in relaxed)
    pending = {weights.peak: weights for weights in found if weights and weights.scale == 1}

    def rule(op: TensorOp, rewrite: Rewrite) -> None:
        if isinstance(op, ReduceOp) and op in pending:
            separate_peak(pending.pop(op), Tensors(rewrite, sizes, device))

    apply_rules(function, [rule])
    apply_rules(function, [fewer_factors(relaxed)])
    erase_dead_ops(function)


@dataclass(frozen=True)
class ChainProductsPass(ModulePass):
    """Let a product compute its operand from another product's sums, as attention does."""

    name = "chain-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if runs_chains(device := device_of(op)):
            with consult_sizes(op) as sizes:
                for function in unscheduled_functions(op):
                    chain_products(function, sizes, device)
