"""Checks the options that `execute` accepts because nvFuser does.

nvFuser's options choose among implementations of the same math, so here they change nothing.
"""

import re
from collections.abc import Iterable

from fuser_mlir.errors import FuserError

_ENABLE = frozenset(
    "fuse_matmul fuse_multiple_matmuls host_ir_lowering id_model id_model_extra_validation "
    "kernel_lineinfo kernel_profile".split()
)
_DISABLE = frozenset(
    "expr_simplify fma index_hoist infer_contiguity kernel_reuse magic_zero matmul_expr_eval "
    "nvtx parallel_compile predicate_elimination resize_scheduler".split()
)


def check_options(enable: Iterable[str], disable: Iterable[str]) -> None:
    for verb, given, known in (("enable", enable, _ENABLE), ("disable", disable, _DISABLE)):
        for option in given:
            if str(option).partition("(")[0] not in known:
                choices = ", ".join(sorted(known))
                raise FuserError(f"unknown option {option!r} to {verb}: choose from {choices}")


def check_device_kind(device: object) -> None:
    if device is not None and not re.match(r"cuda|simulator|-?\d", str(device)):
        raise AssertionError(f"device must be a CUDA device or the simulator, not {device!r}")
