"""Tells a user who names a pass that an earlier one has yet to run."""

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.dialects.locations import location_of
from fuser_mlir.dialects.sched import SchedOp
from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import FuserPipeline, flatten

_ORDER = [each.name for each in flatten([FuserPipeline()])]
_REMOVED = ((SchedOp, "apply-schedule", "segment"), (TensorOp, "build-loops", "share-kernels"))
"""Each kind of op comes with the pass that removes it, and the first pass that relies on that."""


def check_stage(name: str, module: ModuleOp) -> None:
    for kind, remover, first in _REMOVED:
        if name in _ORDER[_ORDER.index(first) :] and (found := ops_within(module, kind)):
            problem = f"{name} cannot take {found[0].name}: run the {remover} pass first"
            raise FuserError(problem, location_of(found[0]))
