"""Names the automatic schedulers, and holds the parameters that a script may edit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from fuser_mlir.errors import ScheduleError
from fuser_mlir.frontend.data_type import DataType


class SchedulerType(Enum):
    """Names an automatic scheduler, as nvFuser does, for the functions of `schedule`."""

    none = "none"
    no_op = "no_op"
    pointwise = "pointwise"
    reduction = "reduction"
    inner_persistent = "inner_persistent"
    outer_persistent = "outer_persistent"
    inner_outer_persistent = "inner_outer_persistent"
    transpose = "transpose"
    resize = "resize"
    matmul = "matmul"
    expr_eval = "expr_eval"


# Scripts list the members as pybind11 keeps them.
setattr(SchedulerType, "__entries", {member.name: (member, None) for member in SchedulerType})


@dataclass(slots=True)
class LaunchParams:
    """States the block and grid sizes that a script expects. The value -1 accepts any size.

    A size is checked against the schedule, and cannot change it.
    """

    bdimx: int = -1
    bdimy: int = -1
    bdimz: int = -1
    gdimx: int = -1
    gdimy: int = -1
    gdimz: int = -1

    def _check(self, block: Sequence[int], grid: Sequence[int]) -> None:
        for name, actual in zip(self.__slots__, (*block, *grid), strict=True):
            if (wanted := getattr(self, name)) not in (-1, actual):
                raise ScheduleError(f"{name} is {wanted}, but the schedule needs {actual}")


@dataclass(slots=True, kw_only=True)
class CompileParams:
    """Only `device` and `index_type` have an effect. The rest tunes nvFuser's code generator.

    Indices have 32 bits wherever they provably fit. With `DataType.Int32` they must.
    """

    index_type: object = None
    maxrregcount: int = 255
    enable_magic_zero: bool = True
    enable_ptxas_verbose: bool = False
    device: object = None
    include_paths: list[str] = field(default_factory=list)

    def _check(self) -> None:
        if self.index_type not in (None, DataType.Int32, DataType.Int):
            raise ScheduleError(f"index_type is DataType.Int32 or Int, not {self.index_type}")
        free = ("index_type", "enable_magic_zero", "device")
        defaults = CompileParams(**{name: getattr(self, name) for name in free})
        for name in self.__slots__:
            if getattr(self, name) != getattr(defaults, name):
                raise ScheduleError(f"CompileParams.{name} is not supported")


class HeuristicParams:
    """Holds a scheduler's choices for a fusion, as `compute_heuristics` returns them."""

    def __init__(self, scheduler_type: SchedulerType, chosen: Any) -> None:
        vars(self).update(
            scheduler_type=scheduler_type,
            lparams=LaunchParams(),
            cparams=CompileParams(),
            _chosen=chosen,
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name not in vars(self) or name == "scheduler_type":
            raise ScheduleError(f"setting {type(self).__name__}.{name} is not supported")
        vars(self)[name] = value

    def __repr__(self) -> str:
        fields = ", ".join(f"{n.lstrip('_')}={value!r}" for n, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def _edited(self) -> Any:
        """Returns the scheduler's own parameters, with the script's changes."""
        return vars(self)["_chosen"]

    scheduler_type: SchedulerType
    lparams: LaunchParams
    cparams: CompileParams


class ReductionParams(HeuristicParams):
    """Holds the choices of a reduction or a persistent scheduler. It has no fields to edit."""


class MatmulParams(HeuristicParams):
    """Scripts import this name. It has no fields, since the schedulers of products take none."""


class PointwiseParams(HeuristicParams):
    """Holds the pointwise scheduler's choices.

    The vector width and the unroll factor may be edited.
    """

    vectorization_factor: int
    unroll_factor_inner: int
    unroll_factor_outer = 1
    break_point = 0
    split_block = split_grid_y_dim = flip_grid_binding = False

    def __init__(self, scheduler_type: SchedulerType, chosen: Any) -> None:
        super().__init__(scheduler_type, chosen)
        vars(self).update(vectorization_factor=chosen.vector, unroll_factor_inner=chosen.batch)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in vars(PointwiseParams) or value != getattr(self, name):
            super().__setattr__(name, value)

    def _edited(self) -> Any:
        for name in ("vectorization_factor", "unroll_factor_inner"):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise ScheduleError(f"{name} must be a positive integer, not {value!r}")
        chosen = super()._edited()
        return replace(chosen, vector=self.vectorization_factor, batch=self.unroll_factor_inner)
