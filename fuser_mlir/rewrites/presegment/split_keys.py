"""Spreads a chain's keys over blocks, if it has too few rows to occupy the device.

Each part of the keys gets a maximum, a sum of weights and sums of its own. A second kernel rescales
them to the largest maximum, and adds them:

    peak = max(peaks)
    sums = sum(exp(peaks - peak) * partial_sums)

It applies from 1,024 keys on, if the rows would occupy at most half of the GPU, and makes up to 32
parts.
"""

from dataclasses import dataclass
from math import ceil

from xdsl.ir import SSAValue

from fuser_mlir.analysis.chains import Chain, own_places
from fuser_mlir.analysis.online import Weights
from fuser_mlir.dialects.fuser import IotaOp, ReduceTapsOp, SlicesOp, type_of
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ceildiv, expr, product
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import Tensors, dtype_of, shape_of
from fuser_mlir.rewrites.presegment.chain_products import weighed
from fuser_mlir.rewrites.presegment.stacked_chains import (
    LONG_CHAIN,
    TILE,
    ChainPass,
    Results,
    StackedChain,
    can_stack,
)

_FEW_ROWS = 32
"""The partial sums of more rows take as long to merge as a further launch takes."""
_MIN_STEPS = 2
_MAX_PARTS = 32
"""The merge is unrolled, so that it can join any kernel that follows."""
_LADDER = [1 << power for power in range(21)]


def split_keys(chain: Chain, t: Tensors) -> None:
    (second, computed), *_ = chain.seconds.items()
    sizes, most = t.sizes, t.device.multiprocessors
    if not can_stack(chain) or not sizes.holds(at_most(LONG_CHAIN, chain.keys), if_unknown=False):
        return
    own = [own_places(second, n) for n in (computed, 1 - computed)]
    rows = product(second.type.shape[place] for place in own[0])
    batch = (size for place, size in enumerate(second.type.shape) if place not in own[0] + own[1])
    tiles = product(batch) * ceildiv(rows, TILE)
    if not sizes.holds(at_most(2 * tiles, most), if_unknown=False) or not (
        sizes.holds(at_most(rows, _FEW_ROWS)) or sizes.holds(at_most(2 * LONG_CHAIN, chain.keys))
    ):
        return
    count, keys = (size.constant or sizes.round_up(size, _LADDER) for size in (tiles, chain.keys))
    parts = max(min(most // count, _MAX_PARTS), 2)
    length = max(ceil(keys / parts / TILE), _MIN_STEPS) * TILE
    _SplitChain(chain, t, ceil(keys / length), length).replace()


class _SplitChain(StackedChain):
    """The parts may reach beyond the keys, where a mask hides what they read."""

    def __init__(self, chain: Chain, t: Tensors, parts: int, length: int) -> None:
        super().__init__(chain, t, expr(length))
        self.parts, self.excess = parts, parts * length - chain.keys

    def operand(self, value: SSAValue, keys: int | None) -> SSAValue:
        t = self.t
        if keys is None:
            return value
        if self.excess == 0:
            return self._parts_of(value, keys)
        starts = t("mul", t.positions(self.parts, 0, 1, DType.I32), self.length.offset)
        operands = [t.move_axis(value, keys, 0), starts]
        slices = t.add(SlicesOp.make(operands, dtype_of(value), length=self.length.offset))
        return t.move_axis(slices, 1, keys + 1)

    def source(self, value: SSAValue, keys: int | None) -> SSAValue | None:
        t = self.t
        if keys is None:
            return t.broadcast(value, 0)
        if type_of(value).visible[keys].is_broadcast:
            return t.broadcast(t.slice(value, keys, 0, self.length), 0)
        if isinstance(value.owner, IotaOp):
            return self._positions(1, 2)
        return None if self.can_redo(value.owner, keys) else self._parts_of(value, keys)

    def masked(self, value: SSAValue, keys: int, hidden: float) -> SSAValue:
        if self.excess == 0:
            return value
        t, positions = self.t, self._positions(keys, len(shape_of(value)))
        return t("where", t("lt", positions, t.size(self.chain.keys, DType.I64)), value, hidden)

    def is_guarded(self, weights: Weights) -> bool:
        """A mask may hide a whole part."""
        return True

    def merged(self, parts: Results) -> Results:
        if not (self.weights and parts.peak and parts.total):
            return Results(self._combined("add", parts.sums))
        peak, (_, _, scale, is_guarded, *_) = self._combined("max", parts.peak), self.weights
        factors = weighed(parts.peak, peak, [0], scale, is_guarded, self.t)
        sums = self._combined("add", parts.sums, self.like_sums(factors))
        return Results(sums, peak, self._combined("add", parts.total, factors))

    def _combined(self, combiner: str, *factors: SSAValue) -> SSAValue:
        return self.t.add(ReduceTapsOp.make(factors, combiner=combiner, axes=(0,)))

    def _parts_of(self, value: SSAValue, keys: int) -> SSAValue:
        t, zero = self.t, False if dtype_of(value) is DType.BOOL else 0
        whole = t.pad(value, keys, 0, self.excess, zero)
        return t.move_axis(t.split(whole, keys, self.parts, self.length), keys, 0)

    def _positions(self, keys: int, rank: int) -> SSAValue:
        t = self.t
        starts = t("mul", t.positions(self.parts, 0, rank, DType.I64), self.length.offset)
        return t("add", starts, t.positions(self.length, keys, rank, DType.I64))


@dataclass(frozen=True)
class SplitKeysPass(ChainPass):
    """Let several blocks share the keys of a chain that has few rows, as in decoding."""

    name = "split-keys"
    REWRITE = split_keys
