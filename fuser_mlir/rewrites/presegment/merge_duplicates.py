"""Value numbering. It runs before scheduling, which adds copies on purpose."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.program import unscheduled_functions
from fuser_mlir.rewrites.patterns import erase_dead_ops

_COMMUTATIVE = {"fuser.add", "fuser.mul"}


@dataclass(frozen=True)
class MergeDuplicatesPass(ModulePass):
    """Compute equal tensors once, and drop those that no output needs."""

    name = "merge-duplicates"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in unscheduled_functions(op):
            erase_dead_ops(function)
            fusion = Fusion.of(function)
            outputs = set(fusion.output_ops)  # distinct outputs keep distinct storage
            first: dict[object, TensorOp] = {}
            for each in fusion.ops:
                operands = (frozenset if each.name in _COMMUTATIVE else tuple)(each.operands)
                parameters = frozenset(p for p in each.properties.items() if p[0] != "site")
                key = (each.name, operands, parameters, each.type)
                earlier = first.setdefault(key, each)
                if earlier is not each and not {earlier, each} <= outputs:
                    if each in outputs:
                        outputs.add(earlier)
                    Rewriter.replace_op(each, [], earlier.results)
