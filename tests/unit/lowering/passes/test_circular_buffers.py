"""Circular buffering, in registers and in shared memory."""

import numpy as np
import pytest

from fuser_mlir import FusionDefinition, ScheduleError

PRODUCT = """
func.func @f(%x: !fuser.tv<[M, 64], {dtype}>, %y: !fuser.tv<[M, 64], {dtype}>)
    -> !fuser.tv<[M, 64], {dtype}> {{
  %z = fuser.mul %x, %y : !fuser.tv<[M, 64], {dtype}>
  %a = sched.cache_after %x
  %b = sched.cache_after %y
  sched.set_memory %a to {memory}
  sched.split %z axis 1 by 8
  sched.split %z axis 0 by 2
  sched.reorder %z axes [1] to [0]
  sched.transform_like %z
  sched.parallelize %z axis 0 on BIDx
  sched.parallelize %z axis 2 on TIDx
  sched.parallelize %z axis 3 on Vectorize
  sched.parallelize_like %z
  sched.inline_at %z at {inline}
  sched.circular_buffer %a depth {depth}
  sched.circular_buffer %b depth 2
  func.return %z : !fuser.tv<[M, 64], {dtype}>
}}
"""


@pytest.mark.parametrize(
    ("memory", "depth", "dtype"), [("local", 2, "f32"), ("local", 4, "f32"), ("shared", 3, "f32")]
)
def test_any_trip_count(memory, depth, dtype):
    text = PRODUCT.format(memory=memory, depth=depth, dtype=dtype, inline=2)
    fd = FusionDefinition.from_mlir(text)
    for rows in (2, 3, 13):
        x, y = np.random.default_rng(rows).normal(size=(2, rows, 64)).astype(np.float32)
        np.testing.assert_array_equal(fd.execute([x, y])[0], x * y)


def test_needs_a_serial_loop():
    fd = FusionDefinition.from_mlir(PRODUCT.format(memory="local", depth=2, dtype="f32", inline=1))
    with pytest.raises(ScheduleError, match="cannot be circular buffered: no serial axis"):
        fd.execute([np.ones((4, 64), np.float32)] * 2)
