"""Index tensors that are out of range."""

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition, ops

TABLE = np.arange(5, dtype=np.float32)


def lookup():
    with FusionDefinition() as fd:
        table, index = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=DataType.Int32)
        fd.add_output(ops.index_select(table, ops.add(index, 1), 0))
    return fd


def test_the_simulator_raises():
    with pytest.raises(FuserError, match="index 5 is out of range"):
        lookup().execute([TABLE, np.int32([0, 4])], device="simulator")


def test_the_checked_mode_names_the_index_and_the_line_and_recovers():
    fd = lookup()
    for given, stray in [(4, 5), (-3, -2)]:
        message = rf"test_stray_indices.py:\d+:1: error: fuser.gather: the index {stray} .* size 5"
        with pytest.raises(FuserError, match=message):
            fd.execute([TABLE, np.int32([0, given])], check_indices=True)
    for index in (np.int32([3, -1]), np.int32([])):
        assert fd.execute([TABLE, index], check_indices=True)[0].tolist() == (index + 1).tolist()


def test_the_checked_mode_raises_before_an_input_is_overwritten():
    with FusionDefinition() as fd:
        target, index = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=DataType.Int)
        fd.add_output(ops.scatter(target, index, fd.define_scalar(9.0), 0), target)
    x = TABLE.copy()
    with pytest.raises(FuserError, match="fuser.scatter: the index 5 "):
        fd.execute([x, np.int64([1, 5])], check_indices=True)
    assert x.tolist() == [0, 1, 2, 3, 4]
    fd.execute([x, np.int64([1, 4])], check_indices=True)
    assert x.tolist() == [0, 9, 2, 3, 9]
