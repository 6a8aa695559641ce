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
    """`by` is the inner extent or, with `outer`, the outer one. It need not divide."""

    name = "sched.split"

    axis = prop_def(Int)
    by = prop_def(Index)
    outer = opt_prop_def(UnitAttr)


@irdl_op_definition
class MergeOp(TransformOp):
    name = "sched.merge"

    outer = prop_def(Int)
    inner = prop_def(Int)


@irdl_op_definition
class ReorderOp(TransformOp):
    """Moves `axes` to the positions `to`. The other axes keep their order."""

    name = "sched.reorder"

    axes = prop_def(Ints)
    to = prop_def(Ints)


@irdl_op_definition
class ResizeOp(TransformOp):
    """Pads an axis with holes."""

    name = "sched.resize"

    axis = prop_def(Int)
    left = prop_def(Index)
    right = prop_def(Index)


@irdl_op_definition
class FoldOp(TransformOp):
    """Walks `axis` from both ends in turn."""

    name = "sched.fold"

    axis = prop_def(Int)


@irdl_op_definition
class SwizzleOp(TransformOp):
    """Permutes `axis` by xor with the index of `row`."""

    name = "sched.swizzle"

    axis = prop_def(Int)
    row = prop_def(Int)


@irdl_op_definition
class SkewOp(TransformOp):
    """Shifts `axis` so that vectors of `width` are aligned in rows that lie `stride` apart."""

    name = "sched.skew"

    axis = prop_def(Int)
    row = prop_def(Int)
    stride = prop_def(Index)
    width = prop_def(Int)


@irdl_op_definition
class SetLoopOp(SchedOp):
    """Starts the loop domain afresh. `to` has transforms and a `loop` clause, as a domain does."""

    name = "sched.set_loop"

    tensor = operand_def()
    to = prop_def(DomainAttr)


@irdl_op_definition
class ParallelizeOp(SchedOp):
    name = "sched.parallelize"

    tensor = operand_def()
    axis = prop_def(Int)
    on = prop_def(Word)


@irdl_op_definition
class SetMemoryOp(SchedOp):
    name = "sched.set_memory"

    tensor = operand_def()
    to = prop_def(Word)


@irdl_op_definition
class CircularBufferOp(SchedOp):
    """Fetches a cache `depth - 1` iterations ahead in its innermost inlined serial loop."""

    name = "sched.circular_buffer"

    tensor = operand_def()
    depth = prop_def(Int)
    specialized = opt_prop_def(UnitAttr)


@irdl_op_definition
class UseInstructionOp(SchedOp):
    """Turns a product's last three loop axes into `Mma` or `Wgmma` instructions."""

    name = "sched.use_instruction"

    tensor = operand_def()
    on = prop_def(Word)


@irdl_op_definition
class CacheAfterOp(SchedOp):
    """Makes a copy that the consumers read instead: those of the listed tensors, or else all."""

    name = "sched.cache_after"

    tensor = operand_def()
    consumers = var_operand_def()
    cache = result_def(HandleType)


@irdl_op_definition
class CacheBeforeOp(SchedOp):
    """Computes into a new tensor, of which the operand becomes a copy."""

    name = "sched.cache_before"

    tensor = operand_def()
    cache = result_def(HandleType)


@irdl_op_definition
class CacheForkOp(SchedOp):
    """Returns a copy in place of an output, which its other consumers keep reading."""

    name = "sched.cache_fork"

    tensor = operand_def()
    output = result_def(HandleType)


@irdl_op_definition
class RfactorOp(SchedOp):
    """Makes a producer that reduces the loop `axes`. The operand reduces the rest."""

    name = "sched.rfactor"

    tensor = operand_def()
    axes = prop_def(Ints)
    producer = result_def(HandleType)


@irdl_op_definition
class SelfReplayOp(SchedOp):
    """Gives the target the source's loop and allocation domains. Their axes pair up in order."""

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
    name = "sched.transform_like"


@irdl_op_definition
class ParallelizeLikeOp(FollowOp):
    """Copies the parallel types that are listed in `only`, or else all."""

    name = "sched.parallelize_like"

    only = opt_prop_def(Words)


@irdl_op_definition
class InlineAtOp(FollowOp):
    name = "sched.inline_at"

    best_effort = opt_prop_def(UnitAttr)


@irdl_op_definition
class InlineOp(SchedOp):
    """Shares the first `at` loops of one tensor with its consumers."""

    name = "sched.inline"

    tensor = operand_def()
    at = prop_def(Int)


@irdl_op_definition
class InlineMostOp(SchedOp):
    """Inlines the listed tensors, or else all, as deeply as is legal."""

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
