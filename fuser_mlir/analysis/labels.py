"""Names ops, kernels and fusions for the people who read of them in profilers and reports."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.fuser import (
    AccumulatingOp,
    CastOp,
    CatOp,
    CollectiveOp,
    ElementwiseOp,
    GatherOp,
    PadOp,
    RandomBitsOp,
    ReduceOp,
    ScanOp,
    ScatterIntoOp,
    StandaloneOp,
    TensorOp,
)
from fuser_mlir.dialects.program import functions, main_function
from fuser_mlir.domain.tables.op_table import Result

UNNAMED = "fusion"
"""This is the function's name in a fusion that was given none."""

_REDUCTIONS = {"add": "sum", "mul": "prod", "welford": "var_mean"}
_REDUCTIONS |= {"arg_max": "argmax", "arg_min": "argmin", "log_sum_exp": "logsumexp"}
_SCANS = {"argmax": "cummax", "argmin": "cummin", "logsumexp": "logcumsumexp"}
_SCANS |= {"affine": "linear_recurrence"}
_ARITHMETIC = {"add", "sub", "mul", "div", "fma", "neg", "reciprocal"}
_SILENT = {"fuser.constant", "fuser.size", "fuser.name_size", "fuser.broadcast", "fuser.update"}
_MAX_WORDS, _MAX_PREFIX = 3, 48
_MOVES = 6
"""From this rank on, ops only move or convert their elements."""


def label(op: TensorOp) -> str:
    """Returns the builder's name for an op."""
    if isinstance(op, ReduceOp | ScanOp):
        word = _REDUCTIONS.get(op.combiner.data, op.combiner.data)
        return word if isinstance(op, ReduceOp) else _SCANS.get(word, f"cum{word}")
    if isinstance(op, ScatterIntoOp):
        return "scatter"
    if isinstance(op, CollectiveOp):
        return op.communication.kind.value
    return op.name.removeprefix("fuser.")


def telling_labels(ops: Iterable[TensorOp]) -> list[str]:
    """Returns distinct labels, starting with those that best tell these ops from others.

    Casts and views are named only where nothing else happens.
    """
    ranked = sorted((op for op in ops if op.name not in _SILENT), key=_rank)
    computing = [op for op in ranked if _rank(op) < _MOVES]
    return list(dict.fromkeys(map(label, computing or ranked)))


def _rank(op: TensorOp) -> int:
    if isinstance(op, StandaloneOp | AccumulatingOp):
        return 0
    if isinstance(op, GatherOp | RandomBitsOp | CatOp | PadOp):
        return 1
    if isinstance(op, ElementwiseOp):
        if op.ROW.result is Result.BOOL or op.ROW.name.startswith(("where", "bitwise")):
            return 5
        return 4 if op.ROW.name in _ARITHMETIC else min(1 + op.ROW.arity, 3)
    return _MOVES + 1 if isinstance(op, CastOp) else _MOVES


def fusion_name(module: ModuleOp) -> str:
    return main_function(module).sym_name.data


def kernel_prefix(module: ModuleOp) -> str:
    """Turns the fusion's name into the start of a C identifier. It is empty if there is no name."""
    name = fusion_name(module)
    prefix = "_".join(re.findall("[A-Za-z0-9]+", name))[:_MAX_PREFIX].rstrip("_")
    return "" if name == UNNAMED else f"f{prefix}" if prefix[:1].isdigit() else prefix


class KernelNames:
    """Gives each new kernel of a module a name that no function has."""

    def __init__(self, module: ModuleOp) -> None:
        self._prefix = kernel_prefix(module)
        self._taken = {function.sym_name.data for function in functions(module)}
        self._numbers: dict[str, Iterator[int]] = defaultdict(count)

    def new(self, scheduler: str, ops: Iterable[TensorOp], launch: int) -> str:
        """Joins the fusion's name, the scheduler, the most telling ops, and a number."""
        words = [scheduler]
        for word in telling_labels(ops):
            if len(words) <= _MAX_WORDS and f"_{word}_" not in f"_{'_'.join(words)}_":
                words.append(word)
        parts = [self._prefix, *words, f"part{launch}" if launch > 1 else ""]
        stem = re.sub(r"\W", "_", "_".join(filter(None, parts)), flags=re.ASCII)
        names = (f"{stem}_k{number}" for number in self._numbers[stem])
        return next(name for name in names if name not in self._taken)
