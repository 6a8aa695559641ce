"""Differentiates a fusion in reverse mode. It runs on the function as it was written.

    func @f(%x) -> %y      ->      func @f(%x, %dy) -> %y, %dx

`sweep` appends the backward pass, with the derivatives in `rules/`. `splitting` can then make two
functions of that, of which the first returns what `saved_values` chooses for the second.
`pruning` cuts the second down to the outputs that have been used.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuser_mlir.dialects.fuser import TensorType, type_of
from fuser_mlir.dialects.program import consult_sizes, main_function
from fuser_mlir.errors import FuserError
from fuser_mlir.rewrites.autodiff.splitting import join, split
from fuser_mlir.rewrites.signatures import remove_unused_ops, set_outputs


@dataclass(frozen=True)
class DifferentiatePass(ModulePass):
    """Add the gradients of some inputs (inputs=0,2). part=forward or backward keeps one pass.

    It is in no pipeline, and goes first. `inputs` are positions, by default those of all float
    tensors. The function then also takes a gradient for each output that has one, and returns those
    of the inputs. `part=forward` keeps a function that returns the saved values instead, and
    `part=backward` one that takes them. `atomic=true` lets scatters add in any order.
    """

    name = "differentiate"

    inputs: str = ""
    part: str = "both"
    atomic: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.part not in ("both", "forward", "backward"):
            raise FuserError(f"the part is both, forward or backward, not {self.part!r}")
        function = main_function(op)
        floats = (x for x in function.args if type_of(x).dtype.is_float)
        variables = self._positions() or [x.index for x in floats if isinstance(x.type, TensorType)]
        with consult_sizes(op) as sizes:
            if self.part == "both":
                joint = join(function, variables, sizes, self.atomic)
                set_outputs(function, [*joint.outputs, *joint.gradients.values()])
                return remove_unused_ops(function)
            part = main_function(getattr(split(op, variables, sizes, self.atomic), self.part))
        part.detach()
        Rewriter.replace_op(function, part)

    def _positions(self) -> list[int]:
        entries = self.inputs.split(",") if self.inputs else []
        if not all(entry.isdecimal() for entry in entries):
            raise FuserError(f"inputs is a list of positions, such as 0,2, and not {self.inputs!r}")
        return list(dict.fromkeys(map(int, entries)))
