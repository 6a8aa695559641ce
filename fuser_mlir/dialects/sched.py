"""The `sched` dialect has the schedule primitives as ops, which `apply-schedule` runs in order."""

from collections.abc import Sequence

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.syntax.attributes import Index, Int, Ints, Word, Words
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp


@irdl_attr_definition
class HandleType(ParametrizedAttribute, TypeAttribute):
    """Stands for a tensor that an earlier primitive will have made."""

    name = "sched.tensor"


class SchedOp(KeywordOp):
    """Result types are implied: they are all handles."""

    def print_result_types(self, printer: Printer) -> None:
        pass

    @classmethod
    def parse_result_types(cls, parser: Parser, operands: Sequence[SSAValue]) -> list[Attribute]:
        return [HandleType()] * len(cls.get_irdl_definition().results)


class TransformOp(SchedOp):
    """Edits the loop domain or, with `allocation`, the allocation domain."""

    tensor = operand_def()
    allocation = opt_prop_def(UnitAttr)


@irdl_op_definition
class SplitOp(TransformOp):
    """Splits a loop axis in two or, with `allocation`, an allocation axis.

    `by` is the inner extent or, with `outer`, the outer one. It need not divide.

        split %t axis 1 by 4 (outer) (allocation)
    """

    name = "sched.split"

    axis = prop_def(Int)
    by = prop_def(Index)
    outer = opt_prop_def(UnitAttr)


@irdl_op_definition
class MergeOp(TransformOp):
    """Makes one axis of two.

    merge %t outer 0 inner 1 (allocation)
    """

    name = "sched.merge"

    outer = prop_def(Int)
    inner = prop_def(Int)


@irdl_op_definition
class ReorderOp(TransformOp):
    """Moves `axes` to the positions `to`. The other axes keep their order.

    reorder %t axes [2] to [0] (allocation)
    """

    name = "sched.reorder"

    axes = prop_def(Ints)
    to = prop_def(Ints)


@irdl_op_definition
class ResizeOp(TransformOp):
    """Pads an axis with holes.

    resize %t axis 1 left 0 right 1 (allocation)
    """

    name = "sched.resize"

    axis = prop_def(Int)
    left = prop_def(Index)
    right = prop_def(Index)


@irdl_op_definition
class FoldOp(TransformOp):
    """Walks `axis` from both ends in turn.

    fold %t axis 0 (allocation)
    """

    name = "sched.fold"

    axis = prop_def(Int)


@irdl_op_definition
class SwizzleOp(TransformOp):
    """Permutes `axis` by xor with the index of `row`.

    swizzle %t axis 1 row 0 (allocation)
    """

    name = "sched.swizzle"

    axis = prop_def(Int)
    row = prop_def(Int)


@irdl_op_definition
class SkewOp(TransformOp):
    """Shifts `axis` so that vectors of `width` are aligned in rows that lie `stride` apart.

    skew %t axis 1 row 0 stride N width 4 (allocation)
    """

    name = "sched.skew"

    axis = prop_def(Int)
    row = prop_def(Int)
    stride = prop_def(Index)
    width = prop_def(Int)


@irdl_op_definition
class SetLoopOp(SchedOp):
    """Starts the loop domain afresh, in the syntax of a domain. Axes that are left out follow.

    set_loop %t to a, b = split(d1, 8), loop [TIDx: b, d0]
    """

    name = "sched.set_loop"

    tensor = operand_def()
    to = prop_def(DomainAttr)


@irdl_op_definition
class ParallelizeOp(SchedOp):
    """Gives a loop axis a parallel type.

    parallelize %t axis 0 on BIDx
    """

    name = "sched.parallelize"

    tensor = operand_def()
    axis = prop_def(Int)
    on = prop_def(Word)


@irdl_op_definition
class SetMemoryOp(SchedOp):
    """Chooses the tensor's memory: `local`, `shared` or `global`.

    set_memory %t to shared
    """

    name = "sched.set_memory"

    tensor = operand_def()
    to = prop_def(Word)


@irdl_op_definition
class CircularBufferOp(SchedOp):
    """Fetches a cache `depth - 1` iterations ahead in its innermost inlined serial loop.

    With `specialized`, a warp of its own does the fetching.

        circular_buffer %t depth 2 (specialized)
    """

    name = "sched.circular_buffer"

    tensor = operand_def()
    depth = prop_def(Int)
    specialized = opt_prop_def(UnitAttr)


@irdl_op_definition
class UseInstructionOp(SchedOp):
    """Turns a product's last three loop axes into `Mma` or `Wgmma` instructions.

    use_instruction %t on Wgmma
    """

    name = "sched.use_instruction"

    tensor = operand_def()
    on = prop_def(Word)


@irdl_op_definition
class CacheAfterOp(SchedOp):
    """Makes a copy that the consumers read instead: those of the listed tensors, or else all.

    cache_after %t, %consumer
    """

    name = "sched.cache_after"

    tensor = operand_def()
    consumers = var_operand_def()
    cache = result_def(HandleType)


@irdl_op_definition
class CacheBeforeOp(SchedOp):
    """Computes into a new tensor, of which the operand becomes a copy.

    cache_before %t
    """

    name = "sched.cache_before"

    tensor = operand_def()
    cache = result_def(HandleType)


@irdl_op_definition
class CacheForkOp(SchedOp):
    """Returns a copy in place of an output, which its other consumers keep reading.

    cache_fork %t
    """

    name = "sched.cache_fork"

    tensor = operand_def()
    output = result_def(HandleType)


@irdl_op_definition
class RfactorOp(SchedOp):
    """Makes a producer that reduces the loop `axes`. The operand reduces the rest.

    rfactor %t axes [1]
    """

    name = "sched.rfactor"

    tensor = operand_def()
    axes = prop_def(Ints)
    producer = result_def(HandleType)


@irdl_op_definition
class SelfReplayOp(SchedOp):
    """Gives the target the source's loop and allocation domains, and its parallel types.

    Their logical axes pair up in order.

        self_replay %source, %target
    """

    name = "sched.self_replay"

    source = operand_def()
    target = operand_def()


class FollowOp(SchedOp):
    """Makes the `selected` tensors, or else all, follow the first `at` axes of a reference."""

    reference = operand_def()
    selected = var_operand_def()
    at = opt_prop_def(Int)


@irdl_op_definition
class TransformLikeOp(FollowOp):
    """Replays the first `at` loop axes of a reference on the listed tensors, or else on all.

    transform_like %t, %other (at 2)
    """

    name = "sched.transform_like"


@irdl_op_definition
class ParallelizeLikeOp(FollowOp):
    """Copies the parallel types of a reference to the listed tensors, or else to all.

    It takes those of the first `at` axes, and with `only` just the types that are listed there.

        parallelize_like %t, %other (only [BIDx]) (at 2)
    """

    name = "sched.parallelize_like"

    only = opt_prop_def(Words)


@irdl_op_definition
class InlineAtOp(FollowOp):
    """Inlines the listed tensors, or else all, as far as they match a reference's first axes.

    inline_at %t, %other (best_effort) (at 2)
    """

    name = "sched.inline_at"

    best_effort = opt_prop_def(UnitAttr)


@irdl_op_definition
class InlineOp(SchedOp):
    """Shares the first `at` loops of one tensor with its consumers.

    inline %t at 2
    """

    name = "sched.inline"

    tensor = operand_def()
    at = prop_def(Int)


@irdl_op_definition
class InlineMostOp(SchedOp):
    """Inlines the listed tensors, or else all, as deeply as is legal.

    inline_most %t
    """

    name = "sched.inline_most"

    selected = var_operand_def()


Sched = Dialect(
    "sched",
    [
        SplitOp,
        MergeOp,
        ReorderOp,
        ResizeOp,
        SwizzleOp,
        SkewOp,
        FoldOp,
        SetLoopOp,
        ParallelizeOp,
        SetMemoryOp,
        CircularBufferOp,
        UseInstructionOp,
        CacheAfterOp,
        CacheBeforeOp,
        CacheForkOp,
        RfactorOp,
        SelfReplayOp,
        TransformLikeOp,
        ParallelizeLikeOp,
        InlineAtOp,
        InlineOp,
        InlineMostOp,
    ],
    [HandleType],
)
