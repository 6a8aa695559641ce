"""The scheduling calls that only older versions of nvFuser spell so, and what they report."""

import numpy as np

from fuser_mlir import FusionDefinition, multidevice

X = np.arange(24, dtype=np.float32).reshape(4, 6)


def test_set_allocation_as_loop_lays_an_output_out_in_loop_order():
    with FusionDefinition() as fd:
        fd.add_output(y := fd.ops.neg(fd.define_tensor([4, 6], True)))
        rows, columns = y.get_logical_domain()
        y.reorder([1, 0])
        assert y.get_allocation_domain() == [rows, columns]
        fd.sched.set_allocation_as_loop(y)
        assert y.get_allocation_domain() == [columns, rows]
    assert fd.manual_validate([X])[0].strides == (4, 16)
    assert fd.ke.is_programmatic_dependent_launch_enabled() is False
    assert "griddepcontrol" not in fd.last_cuda_code()


def test_reduction_factor_reduces_some_axes_first():
    with FusionDefinition() as fd:
        fd.add_output(total := fd.ops.sum(fd.define_tensor([4, 6], True), [1]))
        total.split(1, 2)
        partial = fd.sched.reduction_factor(total, [1])
        assert [axis.is_reduction() for axis in partial.get_loop_domain()] == [False, True, False]
        assert [axis.is_reduction() for axis in total.get_loop_domain()] == [False, True]
    np.testing.assert_array_equal(fd.manual_execute([X])[0], X.sum(1))


def test_set_device_mesh_is_the_method():
    def fusion(set_mesh):
        with FusionDefinition() as fd:
            fd.add_output(fd.ops.neg(x := fd.define_tensor([4], True)))
            set_mesh(fd, x, multidevice.DeviceMesh([1, 0]))
        return fd.fusion

    older = fusion(lambda fd, x, mesh: fd.sched._set_device_mesh(x, mesh))
    assert older == fusion(lambda fd, x, mesh: x.set_device_mesh(mesh))
    assert older != fusion(lambda fd, x, mesh: None)
