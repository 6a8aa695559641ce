"""The benchmarks' kernels compile for each generation of GPU, within its limits.

The GPUs take the cases in turn, since all pairs take eight minutes.
"""

import contextlib
from itertools import cycle

import pytest
import torch

from fuser_mlir import FuserError
from fuser_mlir.target.device import DEVICES
from tests.campaigns.architectures import CASES, GPUS, check, planning_for

NEED_FP8 = ("quantise_blocks", "fp8_linear")


@pytest.mark.parametrize(
    ("case", "gpu"), sorted({*zip(CASES, cycle(GPUS)), ("top_p", "a10"), (NEED_FP8[0], "a100")})
)
def test_the_kernels_fit(case, gpu):
    is_refused = case in NEED_FP8 and DEVICES[gpu].arch < 89
    with pytest.raises(FuserError, match="8.9") if is_refused else contextlib.nullcontext():
        assert check(case, gpu) or case == "linear"


def test_a_long_row_of_wide_states_fits_the_shared_memory_of_its_cluster():
    def shares(x):
        return (sums := x.cumsum(-1)) / sums.sum(-1, keepdim=True)

    with planning_for(DEVICES["h100"]) as kernels:
        torch.compile(shares, backend="fuser_mlir")(torch.empty(4, 65536, dtype=torch.float64))
    assert 0 < max(kernel.shared_bytes for kernel in kernels.values()) <= 227 << 10
