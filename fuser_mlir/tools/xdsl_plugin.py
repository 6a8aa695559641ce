"""Offers the dialects and passes as a plug-in, which `xdsl-opt` finds through an entry point.

A name that two plug-ins register stops `xdsl-opt` for all, so each pass gets the prefix `fuser-`.
"""

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.universe import Universe

from fuser_mlir.analysis.verification import verify_source
from fuser_mlir.dialects.text import OWN_DIALECTS
from fuser_mlir.pipeline import PASSES


def _prefixed(name: str) -> str:
    return "fuser-" + name.removeprefix("fuser-")


def _exported(pass_class: type[ModulePass]) -> type[ModulePass]:
    @dataclass(frozen=True)
    class Exported(pass_class):
        name = _prefixed(pass_class.name)

        def apply(self, ctx: Context, op: ModuleOp) -> None:
            verify_source(op)  # our passes rely on more than xDSL's driver checks
            pass_class.apply(self, ctx, op)

    return Exported


UNIVERSE = Universe(
    all_dialects={dialect.name: lambda dialect=dialect: dialect for dialect in OWN_DIALECTS},
    all_passes={
        _prefixed(name): partial(_exported, pass_class) for name, pass_class in PASSES.items()
    },
)
