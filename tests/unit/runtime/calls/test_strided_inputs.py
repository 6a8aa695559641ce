"""Inputs with gaps, offsets and other memory orders are read as their strides say."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition, ops
from tests.support.expected_values import (
    assert_array,
    assert_outputs,
    dense_input,
    f64,
    seeded_normal,
    small_integers,
)
from tests.support.scheduler_fusions import define


def test_channel_window_with_odd_stride_and_offset():
    """Vectorization: the inner extent allows wide loads but the stride or base address does not."""
    with FusionDefinition() as fd:
        # Channels last. The contiguity flags follow memory order: N, H, W, C.
        t = fd.define_tensor(
            shape=[-1, -1, -1, -1],
            contiguity=[True, True, False, True],
            dtype=DataType.Half,
            stride_order=[3, 0, 2, 1],
        )
        fd.add_output(fd.ops.mul(fd.ops.cast(t, DataType.Float), 2.0))

    # The first call is fully aligned, so a reused kernel would be too wide for the others.
    for stored, start in [(32, 0), (19, 0), (32, 1), (22, 2), (21, 5), (32, 8)]:
        base = seeded_normal(stored + start, (2, 5, 6, stored), np.float16)
        x = base[..., start : start + 16].transpose(0, 3, 1, 2)
        (got,) = fd.execute([x])
        assert_array(got, 2.0 * f64(x), np.float32)


def test_column_major_input_with_gaps():
    """Stride order: a column-major input with gaps between columns meets a row-major one."""
    with FusionDefinition() as fd:
        a = fd.define_tensor(
            shape=[-1, -1], contiguity=[False, True], dtype=DataType.Float, stride_order=[0, 1]
        )
        diff = fd.ops.sub(a, dense_input(fd, 2))
        fd.add_output(diff)
        fd.add_output(fd.ops.sum(diff, dims=[1]))

    x = seeded_normal(6, (45, 20))[:, :12].T
    y = seeded_normal(7, (12, 45))
    got, total = fd.execute([x, y])
    ref = f64(x) - f64(y)
    assert_array(got, ref, np.float32, rtol=1e-6)
    assert_array(total, ref.sum(axis=1), np.float32, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("dtype", [DataType.Half, DataType.Float])
def test_vectors_respect_strides_and_addresses_on_later_calls_too(dtype):
    fd = define(lambda x: ops.cast(x, DataType.Double), dtype, [False, True])
    memory = small_integers(6, 96, dtype=np.float16 if dtype is DataType.Half else np.float32)
    odd_stride = memory.ravel()[: 5 * 65].reshape(5, 65)[:, :64]
    for x in (memory[:, :64], memory[:, 1:65], odd_stride, memory[:, :63], memory[:, :64]):
        assert_outputs(fd, [x], [x])


def test_channels_last_with_gaps_meets_row_major():
    x, y = (
        small_integers(2, 5, 4, 8)[:, :, :3, :6].transpose(0, 3, 1, 2),
        small_integers(2, 6, 5, 3),
    )
    with FusionDefinition() as fd:
        total = ops.add(fd.from_pytorch(x), fd.from_pytorch(y))
        fd.add_output(total)
        fd.add_output(ops.sum(total, [0, 2, 3]))
    assert_outputs(fd, [x, y], [x + y, (x + y).sum((0, 2, 3))])


def test_a_false_layout_claim_is_refused_after_a_valid_call():
    fd, x = define(ops.neg), small_integers(4, 4)
    assert_outputs(fd, [x], [-x])
    for wrong in (x.T, np.broadcast_to(x[0], (4, 4))):
        with pytest.raises(RuntimeError, match="input 0: its declared layout"):
            fd.execute([wrong])
