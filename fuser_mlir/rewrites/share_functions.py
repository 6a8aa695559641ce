"""Keeps one of each set of equal segments or kernels, so that later passes do their work once.

The layers of a model are often the same fusion on other tensors.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.dialects import host
from fuser_mlir.dialects.program import functions, main_function


def share_targets(module: ModuleOp, user: type[host.HostOp], reference: str) -> None:
    """Points each op of a type at the first function that equals the one its property names."""
    users = [op for op in main_function(module).walk() if isinstance(op, user)]
    targets = {op.properties[reference] for op in users}
    named = {SymbolRefAttr(function.sym_name): function for function in functions(module)}
    lengths = {name: len(f.body.block.ops) for name, f in named.items() if name in targets}
    first: dict[str, SymbolRefAttr] = {}
    kept = {name: first.setdefault(fingerprint(named[name]), name) for name in _alike(lengths)}
    for op in users:
        if isinstance(name := op.properties[reference], SymbolRefAttr):
            op.properties[reference] = kept.get(name, name)
    for name in kept:
        if kept[name] != name:
            Rewriter.erase_op(named[name])


def _alike(lengths: dict[SymbolRefAttr, int]) -> Sequence[SymbolRefAttr]:
    """Returns the functions that are as long as another. The rest need no closer look."""
    counts = Counter(lengths.values())
    return [name for name, length in lengths.items() if counts[length] > 1]


@dataclass(frozen=True)
class ShareSegmentsPass(ModulePass):
    """Call one function wherever segments are equal."""

    name = "share-segments"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        share_targets(op, host.CallOp, "callee")


@dataclass(frozen=True)
class ShareKernelsPass(ModulePass):
    """Launch one function wherever kernels are equal."""

    name = "share-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        share_targets(op, host.LaunchOp, "kernel")
