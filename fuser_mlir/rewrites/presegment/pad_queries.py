"""Gives a chain with a single row a second one of zeros, since the tensor cores take matrices.

Two reductions would read the keys and the values as fast, but could not skip those that a mask
hides. So this is for long chains, such as one query against a cache that is partly filled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import Chain, feeding_products, own_places, summed_position
from fuser_mlir.dialects.fuser import ProductOp
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.expansion.tensors import Tensors
from fuser_mlir.rewrites.presegment.chain_products import has_room
from fuser_mlir.rewrites.presegment.stacked_chains import (
    LONG_CHAIN,
    ChainPass,
    Results,
    StackedChain,
    can_stack,
)


def products_to_pad(products: Sequence[ProductOp], sizes: Sizes) -> set[ProductOp]:
    """Foresees which products with a vector will form such a chain, and so must stay products."""
    found: set[ProductOp] = set()
    for second, computed in ((op, n) for op in products for n in (0, 1)):
        position = summed_position(second, computed)
        if position is None or own_places(second, computed):
            continue
        keys = second.operand_type(computed).visible[position]
        firsts = feeding_products(second.operands[computed])
        if firsts and sizes.holds(at_most(LONG_CHAIN, keys.size), if_unknown=False):
            if has_room(sizes, Chain(dict.fromkeys(firsts, keys), {second: computed}, set())):
                found.update(firsts, [second])
    return found


def pad_queries(chain: Chain, t: Tensors) -> None:
    if not any(own_places(*each) for each in chain.seconds.items()) and can_stack(chain):
        _PaddedChain(chain, t, chain.keys).replace()


class _PaddedChain(StackedChain):
    def operand(self, value: SSAValue, keys: int | None) -> SSAValue:
        return self.t.pad(self.t.broadcast(value, 0), 0, 0, 1, 0.0) if keys is None else value

    def source(self, value: SSAValue, keys: int | None) -> SSAValue:
        return self.t.broadcast(value, 0)

    def merged(self, parts: Results) -> Results:
        return Results(*(self.t.squeeze(self.t.slice(x, 0, 0, 1), 0) for x in parts if x))


@dataclass(frozen=True)
class PadQueriesPass(ChainPass):
    """Let a chain with one row run on the tensor cores, by adding a row of zeros."""

    name = "pad-queries"
    REWRITE = pad_queries
