"""Merges equal ops by value numbering. It runs before scheduling, which adds copies on purpose."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ScatterIntoOp, TensorOp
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
            fusion = Subgraph.of(function)
            outputs = set(fusion.output_ops)  # distinct outputs keep distinct storage
            first: dict[object, TensorOp] = {}
            targets = {op.operands[0].owner for op in fusion.ops if isinstance(op, ScatterIntoOp)}
            for current in (op for op in fusion.ops if op not in targets):
                operands = (frozenset if current.name in _COMMUTATIVE else tuple)(current.operands)
                parameters = frozenset(p for p in current.properties.items() if p[0] != "site")
                key = (current.name, operands, parameters, current.type)
                earlier = first.setdefault(key, current)
                if earlier is not current and not {earlier, current} <= outputs:
                    if current in outputs:
                        outputs.add(earlier)
                    Rewriter.replace_op(current, [], earlier.results)
