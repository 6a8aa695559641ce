"""In-place outputs: every op sees an input's old values, and the caller its new ones."""

import numpy as np
import pytest

from fuser_mlir import DataType, FusionDefinition
from tests.support.defining import normal, steps


def test_strided_target_is_written_by_one_kernel_and_its_gaps_stay():
    whole = normal(12, 10)
    x, wanted = whole[::2, 1:8].T, whole.copy()
    wanted[::2, 1:8] *= 2
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(fd.ops.add(t, t), t)
    assert fd.validate([x]) == []
    np.testing.assert_array_equal(whole, wanted)
    assert steps(fd, [x]) == ["in_place"]
    assert "__restrict__" not in fd.fec.get_cuda_kernel([x])


def test_what_is_returned_shares_the_input_and_views_of_it_are_old():
    x = normal(4, 6)
    old = x.copy()
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        new = fd.ops.neg(t)
        fd.add_output(new)
        fd.add_output(new, t)
        for output in (new, t, fd.ops.permute(t, [1, 0])):
            fd.add_output(output)
    *same, view = fd.validate([x])
    assert all(np.shares_memory(output, x) and (output == -old).all() for output in same)
    np.testing.assert_array_equal(view, old.T)


def test_later_kernels_and_library_calls_read_the_old_values():
    x = normal(5, 5)
    old = x.copy()
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(fd.ops.full([5, 5], 7.0, DataType.Float), t)
        fd.add_output(fd.ops.matmul(fd.ops.add(fd.ops.segment_set(fd.ops.neg(t)), t), t))
        fd.add_output(fd.ops.sum(t, [0]))
    fd.validate([x], [np.zeros_like(old), old.sum(0)])
    assert (x == 7).all()


@pytest.mark.parametrize(
    "new, wanted",
    [
        (lambda ops, t: ops.permute(t, [1, 0]), lambda x: x.T),
        (lambda ops, t: ops.add(t, ops.slice(t, [0, 0], [1, 40])), lambda x: x + x[:1]),
        (lambda ops, t: ops.sub(t, ops.max(t, [1], True)), lambda x: x - x.max(1, keepdims=True)),
        (lambda ops, t: ops.cummax(t, 0), np.maximum.accumulate),
    ],
    ids=["transposed", "broadcast", "reduced", "scanned"],
)
def test_value_that_reads_other_elements_of_its_target(new, wanted):
    x = normal(40, 40)
    old = x.copy()
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(new(fd.ops, t), t)
    fd.execute([x])
    np.testing.assert_array_equal(x, wanted(old))


def test_rotation_of_three_inputs():
    arrays = [np.full(9, value, np.float32) for value in range(3)]
    with FusionDefinition() as fd:
        tensors = [fd.from_pytorch(x) for x in arrays]
        for at, tensor in enumerate(tensors):
            fd.add_output(tensors[at - 1], tensor)
    fd.execute(arrays)
    assert [set(x) for x in arrays] == [{2}, {0}, {1}]


def test_optimizer_step_is_one_kernel_with_wide_loads():
    p, m, g = inputs = [normal(300), normal(300) * 2, normal(300) + 1]
    wanted = p - (m + g), m + g
    with FusionDefinition() as fd:
        weight, momentum, gradient = map(fd.from_pytorch, inputs)
        moved = fd.ops.add(momentum, gradient)
        fd.add_output(moved, momentum)
        fd.add_output(fd.ops.sub(weight, moved), weight)
    fd.execute(inputs)
    np.testing.assert_array_equal([p, m], wanted)
    assert steps(fd, inputs) == ["in_place"]
    source = fd.fec.get_cuda_kernel(inputs)
    assert all(f"*(const Vector<float, 4>*)&out{at}" in source for at in range(2))


def test_output_beside_a_later_update_reads_an_earlier_target_first():
    a, b = inputs = [normal(1, 6), normal(5, 6)]
    wanted = a + b
    with FusionDefinition() as fd:
        row, matrix = map(fd.from_pytorch, inputs)
        fd.add_output(fd.ops.neg(row), row)
        fd.add_output(fd.ops.neg(matrix), matrix)
        fd.add_output(fd.ops.add(row, matrix))
    fd.validate(inputs, [wanted])


@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_inputs_that_share_memory(device):
    old = normal(21, 20)
    x = pytest.importorskip("torch").tensor(old, device=device) if device else old.copy()
    with FusionDefinition() as fd:
        target, other = (fd.define_tensor([-1, -1]) for _ in range(2))
        fd.add_output(fd.ops.add(target, other), target)
    fd.execute([x[1:], x[:-1]])
    fd.execute([x[:, :10], x[:, 10:]])
    old[1:] += old[:-1].copy()
    old[:, :10] += old[:, 10:]
    np.testing.assert_array_equal(x.tolist(), old)


def test_arrays_that_cannot_be_overwritten_are_refused():
    with FusionDefinition() as fd:
        for tensor in [fd.define_tensor([-1]) for _ in range(2)]:
            fd.add_output(fd.ops.neg(tensor), tensor)
    x, frozen = np.ones(4, np.float32), np.frombuffer(bytes(16), np.float32)
    repeated = np.lib.stride_tricks.as_strided(normal(4), strides=(0,))
    for other, problem in ((x, "shares memory"), (frozen, "read-only"), (repeated, "may share")):
        with pytest.raises(RuntimeError, match=problem):
            fd.execute([x, other])
    assert (x == 1).all()


def test_manual_schedule_may_overwrite_only_what_nothing_else_needs():
    def negate_in_place(also_sum):
        with FusionDefinition() as fd:
            t = fd.define_tensor([-1])
            fd.add_output(fd.ops.neg(t), t)
            if also_sum:
                fd.add_output(fd.ops.sum(t))
        return fd

    x = np.ones(3, np.float32)
    negate_in_place(False).manual_validate([x])
    with pytest.raises(RuntimeError, match="overwritten while other elements or outputs"):
        negate_in_place(True).manual_execute([x])
    assert (x == -1).all()


SAVE = "%s = fuser.copy %x : TYPE domain<loop [BIDx: d0, TIDx: d1], memory local>"
FILL = "%f = fuser.full %c : TYPE"
WRITE = "%u = fuser.update %f, %x : TYPE domain<loop [BIDx: d0, TIDx: d1]>"


def saved_and_filled(lines, columns):
    """Fills `%x` with 7 and returns its old values, beside an output for a row of 32 threads."""
    text = """func.func @f(%x: TYPE, %w: WIDE) -> (TYPE, WIDE) {
      %c = fuser.constant 7.0 : !fuser.tv<[], f32>
      LINES
      %y = fuser.copy %s : TYPE domain<loop [BIDx: d0, TIDx: d1]>
      %z = fuser.neg %w : WIDE domain<loop [BIDx: d0, TIDx: d1]>
      func.return %y, %z : TYPE, WIDE
    }""".replace("LINES", "\n".join(lines))
    text = text.replace("TYPE", f"!fuser.tv<[4, {columns}], f32>")
    return FusionDefinition.from_mlir(text.replace("WIDE", "!fuser.tv<[4, 32], f32>"))


def test_a_thread_may_overwrite_what_it_has_saved():
    x = normal(4, 32)
    old = x.copy()
    saved, _ = saved_and_filled([FILL, SAVE, WRITE], 32).manual_execute([x, normal(4, 32)])
    np.testing.assert_array_equal([saved, x], [old, np.full_like(x, 7)])


@pytest.mark.parametrize(
    "lines, columns",
    [([FILL, WRITE, SAVE], 32), ([FILL, SAVE, WRITE], 1)],
    ids=["after_the_write", "by_threads_that_share_an_element"],
)
def test_a_copy_that_may_come_too_late_saves_nothing(lines, columns):
    with pytest.raises(RuntimeError, match="overwritten while other elements or outputs"):
        saved_and_filled(lines, columns).manual_execute([normal(4, columns), normal(4, 32)])


def test_value_is_broadcast_and_cast_to_the_target():
    x, row = normal(3, 4, dtype=np.float16), normal(1, 4)
    with FusionDefinition() as fd:
        target, new = fd.from_pytorch(x), fd.ops.neg(fd.from_pytorch(row))
        fd.add_output(new, target)
        fd.add_output(new)
    fd.validate([x, row], [-row])
    np.testing.assert_array_equal(x, np.broadcast_to(-row.astype(np.float16), x.shape))
    assert fd.execute([x[:0], row])[0].shape == (1, 4)
    with pytest.raises(RuntimeError, match="sizes along axis 1 differ"):
        fd.execute([x, normal(1, 5)])


def test_bad_targets_are_refused():
    with FusionDefinition() as fd:
        t, expanded = fd.define_tensor([-1]), fd.define_tensor([-1], [None])
        with pytest.raises(RuntimeError, match="add_output: only a tensor that is an input"):
            fd.add_output(t, fd.ops.neg(t))
        with pytest.raises(RuntimeError, match="an expanded input cannot be overwritten"):
            fd.add_output(t, expanded)
        fd.add_output(expanded, t)
        with pytest.raises(RuntimeError, match="overwritten twice"):
            fd.add_output(expanded, t)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_tensor_that_is_broadcast_widely(device):
    torch = pytest.importorskip("torch")
    x = torch.zeros(1 << (22 if device == "cuda" else 10), 2, device=device)
    state = torch.zeros(1, 2, device=device, dtype=torch.bfloat16)
    with FusionDefinition() as fd:
        t, counter = fd.from_pytorch(x), fd.from_pytorch(state)
        fd.add_output(fd.ops.add(counter, 1.0), counter)
        fd.add_output(fd.ops.add(t, counter), t)
    for _ in range(4):
        fd.execute([x, state])
    assert (x == 6).all() and (state == 4).all()


def test_a_counter_between_two_updates_does_not_part_them():
    with FusionDefinition() as fd:
        weight, count, moment = (fd.define_tensor(shape, True) for shape in ([5], [], [5]))
        fd.add_output(weight - moment / (count + 1), weight)
        fd.add_output(count + 1, count)
        fd.add_output(moment * 2, moment)
    inputs = [np.full(5, 3, np.float32), np.ones((), np.float32), np.full(5, 2, np.float32)]
    fd.execute(inputs)
    assert [x.flat[0] for x in inputs] == [2, 2, 4]
    assert len(fd.explain(inputs).segments) == 2


def test_validate_does_not_trust_a_reference_that_the_run_overwrites(monkeypatch):
    with FusionDefinition() as fd:
        t = fd.define_tensor([4], contiguity=True)
        fd.add_output(fd.ops.neg(t), t)
        fd.add_output(t)
    x = np.arange(1, 5, dtype=np.float32)
    fd.validate([x], [x])
    monkeypatch.setattr(fd, "execute", lambda inputs, device: [np.add(x, 1, out=x)])
    with pytest.raises(AssertionError, match="output 0"):
        fd.validate([x], [x])


@pytest.mark.parametrize(
    "shape, axis", [((6, 300), 1), ((300, 40), 0), ((3, 70000), 1), ((9000, 8), 0), ((33, 33), 1)]
)
@pytest.mark.parametrize("normalizes", [False, True])
def test_a_running_mean_is_written_by_the_kernel_of_its_reduction(shape, axis, normalizes):
    x, running = normal(*shape), normal(shape[1 - axis])
    wanted = 0.5 * running + x.mean(axis)
    with FusionDefinition() as fd:
        t, average = fd.from_pytorch(x), fd.from_pytorch(running)
        mean = fd.ops.sum(t, [axis]) / shape[axis]
        fd.add_output(average * 0.5 + mean, average)
        if normalizes:
            fd.add_output(t - fd.ops.broadcast(mean, [dim == axis for dim in range(2)]))
    fd.validate([x, running])
    np.testing.assert_allclose(running, wanted, atol=1e-5)
    assert "in_place" not in steps(fd, [x, running])


@pytest.mark.parametrize(
    "build",
    [
        lambda ops, x, old: [(ops.sum(x, [1]) + old, old), (x * old, None)],
        lambda ops, x, old: [(ops.sum(x * old, [1]), old)],
        lambda ops, x, old: [(ops.sum(x, [1]) + ops.flip(old, [0]), old)],
        lambda ops, x, old: [(x * 2, x), (ops.sum(x, [1]) + old, old)],
        lambda ops, x, old: [
            (ops.sum(x, [1]) + old, old),
            (ops.sum(ops.permute(x, [1, 0]), [1]), None),
        ],
    ],
)
def test_an_update_after_a_reduction_hides_no_old_value_from_other_ops(build):
    inputs = [normal(200, 200), normal(200)]
    with FusionDefinition() as fd:
        for value, target in build(fd.ops, *map(fd.from_pytorch, inputs)):
            fd.add_output(value, target)
    fd.validate(inputs)
