"""The `loop` dialect has loop nests and memory accesses whose indices are still symbolic.

Indices are expressions over sizes, loop counters (`i.0`) and hardware ids (`tid.x`), so the passes
that work here can prove things about them. Scalar math is in `arith` and `math`.
"""

from typing import ClassVar

from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.ir import Block, Dialect
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import NoTerminator

from fuser_mlir.dialects.syntax.attributes import (
    Bindings,
    Conditions,
    Index,
    Indices,
    Int,
    Site,
    Word,
    Words,
)
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, symbol
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.errors import FuserError

HARDWARE_IDS: dict[ParallelType, Expr] = {
    ParallelType.BIDX: symbol("bid.x"),
    ParallelType.BIDY: symbol("bid.y"),
    ParallelType.BIDZ: symbol("bid.z"),
    ParallelType.CLUSTER: symbol("cluster.rank"),
    ParallelType.TIDX: symbol("tid.x"),
    ParallelType.TIDY: symbol("tid.y"),
    ParallelType.TIDZ: symbol("tid.z"),
}


@irdl_op_definition
class ForOp(KeywordOp):
    """Counts the symbol `counter` from `start` or zero. `kind` is the parallel type, if any.

    `skip` is a range of values that it leaves out. That lies after the first and within the rest.

    for i.0 (start 1) below 8 (skip [2, 5]) (kind Unroll) {...}
    """

    name = "loop.for"

    counter = prop_def(Word)
    start = opt_prop_def(Index)
    below = prop_def(Index)
    skip = opt_prop_def(Indices)
    kind = opt_prop_def(Word)
    region = region_def("single_block")
    traits = traits_def(NoTerminator())
    LEAD: ClassVar = "counter"

    @property
    def body(self) -> Block:
        return self.region.block

    @property
    def first(self) -> Expr:
        return self.start.data if self.start else ZERO

    @property
    def skipped(self) -> Expr:
        return self.skip.data[1] - self.skip.data[0] if self.skip else ZERO

    @property
    def parallel_type(self) -> ParallelType:
        return ParallelType(self.kind.data) if self.kind else ParallelType.SERIAL

    def verify_(self) -> None:
        if self.skip and len(self.skip.data) != 2:
            raise FuserError("loop.for: skip takes a start and a stop")


@irdl_op_definition
class IfOp(KeywordOp):
    """Branches on whether all the conditions hold.

    if [i.0 < N] {...} (else {...})
    """

    name = "loop.if"

    conditions = prop_def(Conditions)
    then = region_def("single_block")
    otherwise = region_def("single_block")
    traits = traits_def(NoTerminator())
    LEAD: ClassVar = "conditions"


@irdl_op_definition
class BufferOp(KeywordOp):
    """Declares a tensor's storage in registers or shared memory, before its size is settled.

    It has an axis for every loop of the tensor, and `at` has the counter that walks each, or 0.
    `copies` is the depth of circular buffering.

        buffer shape [4] at [i.0] (copies 2) (specialized)
    """

    name = "loop.buffer"

    shape = prop_def(Indices)
    at = prop_def(Indices)
    copies = opt_prop_def(Int)
    """This is the depth of circular buffering."""
    specialized = opt_prop_def(UnitAttr)
    buffer = result_def(MemRefType)


@irdl_op_definition
class ViewOp(KeywordOp):
    """Views flat memory as a tensor.

    view %memory strides [N, 1]
    """

    name = "loop.view"

    memory = operand_def(MemRefType)
    strides = prop_def(Indices)
    view = result_def(MemRefType)


class AccessOp(KeywordOp):
    """Accesses one element, or a vector that starts there, if the conditions hold."""

    at = prop_def(Indices)
    when = opt_prop_def(Conditions)

    @property
    def mask(self) -> tuple[Condition, ...]:
        return self.when.data if self.when else ()


@irdl_op_definition
class LoadOp(AccessOp):
    """Loads an element or a vector, or gives zero where the conditions fail.

    `written_in` is `warp`, `block` or `grid` if another thread of this kernel wrote the element.

        load %b (written_in block) at [i.0] (when [i.0 < N])
    """

    name = "loop.load"

    buffer = operand_def(MemRefType)
    written_in = opt_prop_def(Word)
    value = result_def()


@irdl_op_definition
class StoreOp(AccessOp):
    """Stores an element or a vector, where the conditions hold.

    With `in_block`, it writes to the shared memory of that block of the cluster. `combine` makes it
    an atomic update. An `asynchronous` value may land as late as the next `nv.async_wait`.

        store %v, %b (in_block 1) (combine add) (asynchronous) at [i.0] (when [i.0 < N])
    """

    name = "loop.store"

    value = operand_def()
    buffer = operand_def(MemRefType)
    in_block = opt_prop_def(Index)
    combine = opt_prop_def(Word)
    """With a combiner, the value is combined atomically with the one that is there."""
    asynchronous = opt_prop_def(UnitAttr)
    """The value may land as late as the next `nv.async_wait` that covers it."""


@irdl_op_definition
class TileOp(AccessOp):
    """Names an operand of a `loop.mma`.

    In registers it is the fragment that starts at the index. In shared memory the index depends on
    the symbols in `rows` and `terms`, which are the digits of the tile's two axes.

        tile %b (rows {t.0 = 8}) (terms {t.1 = 16}) (written_in block) at [t.0, t.1] (when [i.0 <
            N])
    """

    name = "loop.tile"

    buffer = operand_def(MemRefType)
    rows = opt_prop_def(Bindings)
    terms = opt_prop_def(Bindings)
    written_in = opt_prop_def(Word)
    tile = result_def(MemRefType)

    @property
    def digits(self) -> list[tuple[str, Expr]]:
        return [digit for axis in (self.rows, self.terms) if axis for digit in axis.data]


@irdl_op_definition
class MmaOp(KeywordOp):
    """Adds the product of two tiles to the sums, by the instruction `Mma` or `Wgmma`.

    A `Wgmma` replaces the sums where the index `step` is 0.

        mma Wgmma %sums, %left, %right (step i.0)
    """

    name = "loop.mma"

    instruction = prop_def(Word)
    sums = operand_def(MemRefType)
    left = operand_def(MemRefType)
    right = operand_def(MemRefType)
    step = opt_prop_def(Index)
    LEAD: ClassVar = "instruction"


@irdl_op_definition
class RolesOp(KeywordOp):
    """The block's threads run `workers`, while one further thread runs `producer`.

    There are `teams` copies of the block's threads, which the symbol `team` numbers. A block
    barrier among the workers is one of their team.

        roles team.0 teams 2 {...} else {...}
    """

    name = "loop.roles"

    team = prop_def(Word)
    teams = prop_def(Int)
    workers = region_def("single_block")
    producer = region_def("single_block")
    traits = traits_def(NoTerminator())
    LEAD: ClassVar = "team"


@irdl_op_definition
class ValueOp(KeywordOp):
    """Turns an index into an integer value.

    value 2 * i.0
    """

    name = "loop.value"

    index = prop_def(Index)
    value = result_def()
    LEAD: ClassVar = "index"


@irdl_op_definition
class TestOp(KeywordOp):
    """Tests whether the conditions hold, as an i1.

    An `Unswitch` loop gets a version in which the `likely` ones hold.

        test [i.0 < N] (likely)
    """

    name = "loop.test"

    conditions = prop_def(Conditions)
    likely = opt_prop_def(UnitAttr)
    value = result_def()
    LEAD: ClassVar = "conditions"


@irdl_op_definition
class BindOp(KeywordOp):
    """Makes a loaded integer a symbol, as a gather needs.

    Where the conditions hold, it is checked as by `nv.checked_index`, unless it is known to be
    `in_range`.

        bind g.0 %v below N (when [i.0 < N]) (in_range) (wrap) (site "gather")
    """

    name = "loop.bind"

    counter = prop_def(Word)
    value = operand_def()
    below = prop_def(Index)
    when = opt_prop_def(Conditions)
    in_range = opt_prop_def(UnitAttr)
    wrap = opt_prop_def(UnitAttr)
    site = opt_prop_def(Site)
    LEAD: ClassVar = "counter"


class ExchangeOp(KeywordOp):
    """All the threads of the parallel types `over` work together on their register buffers."""


@irdl_op_definition
class AllReduceOp(ExchangeOp):
    """Reduces register buffers, which hold one state, across threads. All get the result.

    all_reduce add %b over [TIDx] (approx)
    """

    name = "loop.all_reduce"

    combiner = prop_def(Word)
    buffers = var_operand_def(MemRefType)
    over = prop_def(Words)
    approx = opt_prop_def(UnitAttr)
    LEAD: ClassVar = "combiner"

    def verify_(self) -> None:
        row = COMBINERS.get(self.combiner.data)
        if row is None or row.width != len(self.buffers):
            raise FuserError(f"{self.name} needs a combiner, and a buffer for each of its values")


@irdl_op_definition
class ScanAcrossOp(ExchangeOp):
    """Replaces each element of a state by the combination of those in the threads before.

    The second half of the buffers receives the combination over all the threads.

        scan_across add %b, %total over [TIDx]
    """

    name = "loop.scan_across"

    combiner = prop_def(Word)
    buffers = var_operand_def(MemRefType)
    over = prop_def(Words)
    LEAD: ClassVar = "combiner"

    def verify_(self) -> None:
        row = COMBINERS.get(self.combiner.data)
        if row is None or 2 * row.width != len(self.buffers) or len(self.over.data) != 1:
            needs = "a combiner, two buffers for each of its values, and one parallel type"
            raise FuserError(f"{self.name} needs {needs}")


@irdl_op_definition
class SortAcrossOp(ExchangeOp):
    """Sorts the tuples in the buffers of all the threads, as `fuser.sort` does.

    Each thread has `run` neighbours of the result. Any further registers only hold candidates for
    the first `keep` places.

        sort_across %b over [TIDx] run 8 (keep 4) (bitonic)
    """

    name = "loop.sort_across"

    buffers = var_operand_def(MemRefType)
    over = prop_def(Words)
    run = prop_def(Int)
    keep = opt_prop_def(Int)
    bitonic = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        counts = [self.run.data, *([self.keep.data] if self.keep else ())]
        if not self.buffers or any(count < 1 or count.bit_count() != 1 for count in counts):
            raise FuserError(f"{self.name} needs buffers, and counts that are powers of two")
        if self.over.data not in ((), (ParallelType.TIDX.value,)):
            raise FuserError(f"{self.name} sorts over TIDx, or within each thread")


class PhaseOp(KeywordOp):
    """All threads of a block mark a point in the filling of one slot of a shared buffer."""

    buffer = operand_def(MemRefType)
    slot = prop_def(Index)


@irdl_op_definition
class CommitOp(PhaseOp):
    """Ends a group of bulk loads: those into the buffer since its last commit.

    commit %b slot 0
    """

    name = "loop.commit"


@irdl_op_definition
class WaitOp(PhaseOp):
    """Waits for the group of bulk loads that was committed to the slot.

    wait %b slot 0
    """

    name = "loop.wait"


Loop = Dialect(
    "loop",
    [
        ForOp,
        IfOp,
        BufferOp,
        ViewOp,
        LoadOp,
        StoreOp,
        TileOp,
        MmaOp,
        RolesOp,
        ValueOp,
        TestOp,
        BindOp,
        AllReduceOp,
        ScanAcrossOp,
        SortAcrossOp,
        CommitOp,
        WaitOp,
    ],
    [],
)
