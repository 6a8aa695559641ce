"""Indices that are negative, or out of range."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fuser_mlir import DataType, FuserError, FusionDefinition, jit, ops
from fuser_mlir.dialects.text import print_module
from fuser_mlir.runtime.cuda.nvrtc import compile_ptx
from tests.support.plans import kernels
from tests.support.products import defined

TABLE = np.float32([10, 20, 30])
LOOKUPS = {
    "take_along_axis": lambda x, i: ops.take_along_axis(x, i, 0),
    "gather": lambda x, i: ops.gather(x, i, 0),
    "index_select": lambda x, i: ops.index_select(x, i, 0),
    "embedding_fwd": lambda x, i: ops.embedding_fwd(i, x[:, None]),
    "scatter": lambda x, i: ops.scatter(x, i, 9.0, 0),
}


def error_of(name, index, size=3):
    line = LOOKUPS[name].__code__.co_firstlineno
    return rf"indices.py:{line}:1: error: {name}: the index {index} is out of range .* size {size}$"


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_take_along_axis_counts_negative_indices_from_the_end(dtype):
    fd, inputs = jit(LOOKUPS["take_along_axis"]).definition_for(TABLE, dtype([-1, -3, 2, 0]))
    assert fd.validate(inputs, check_indices=True)[0].tolist() == [30, 10, 30, 10]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("shift", "is_checked"), [(0, False), (-7, False), (1, True), (-8, True)])
def test_a_formula_of_positions_is_checked_unless_it_stays_in_range(shift, is_checked, static):
    def diagonals(table, x):
        rows, columns = (ops.iota(x.size(axis)) for axis in (0, 1))
        index = rows[:, None] - columns + (4 + shift)
        return ops.take_along_axis(table[None], index, 1) * x

    inputs = [np.arange(7, dtype="f4"), np.ones((3, 5), "f4")]
    fd = defined(diagonals, inputs, static)
    if is_checked:
        with pytest.raises(FuserError, match="is out of range"):
            fd.validate(inputs, check_indices=True)
    else:
        (got,) = fd.validate(inputs, check_indices=True)
        np.testing.assert_array_equal(got, np.arange(3)[:, None] - np.arange(5) + 4)
    assert not static or any(kernel.index_sites for kernel in kernels(fd, inputs)) == is_checked


def test_select_counts_a_negative_position_from_the_end():
    with FusionDefinition() as fd:
        x, at = fd.define_tensor([-1]), fd.define_scalar(dtype=DataType.Int)
        for position in (at, -2, ops.cast(ops.cast(at, DataType.Double) * 1.0, DataType.Int)):
            fd.add_output(ops.select(x, position, 0) * 1)
    assert [each.item() for each in fd.execute([TABLE, -1])] == [30, 20, 30]
    for stray in (3, -4):
        with pytest.raises(FuserError, match=f"must lie within axis 0, not {stray}"):
            fd.execute([TABLE, stray])
    with pytest.raises(FuserError, match="must lie within axis 0, not -5"):
        jit(lambda x: x[-5])(TABLE)


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("name", LOOKUPS)
def test_host_arrays_raise_with_the_op_the_line_and_the_index(name, checked):
    fd, _ = jit(LOOKUPS[name]).definition_for(TABLE, np.int64([0, 1]))
    for stray in (3, 1 << 32, -4 if name == "take_along_axis" else -1):
        with pytest.raises(FuserError, match=error_of(name, stray)):
            fd.execute([TABLE, np.int64([0, stray])], check_indices=checked)
    fd.validate([TABLE, np.int64([2, 0])], check_indices=checked)


@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_no_index_fits_an_empty_axis(name):
    with pytest.raises(FuserError, match=f"{name}: every index is out of range"):
        jit(LOOKUPS[name])(TABLE[:0], np.int64([0, 0]))


def test_equal_programs_report_their_own_lines():
    first = jit(lambda x, i: ops.gather(x, i, 0))
    second = jit(lambda x, i: ops.gather(x, i, 0))
    lines = []
    for function in (first, second):
        with pytest.raises(FuserError) as raised:
            function(TABLE, np.int64([0, 3]))
        lines.append(raised.value.location.line)
    assert lines[1] == lines[0] + 1


@pytest.mark.parametrize("checked", [False, True])
def test_the_first_of_two_nested_lookups_is_reported(checked):
    def nested(x, places, i):
        return ops.gather(x, ops.index_select(places, i, 0), 0)

    fd, inputs = jit(nested).definition_for(TABLE, np.int64([7, 1]), np.int64([1, 2]))
    with pytest.raises(FuserError, match="index_select: the index 2 "):
        fd.execute(inputs, check_indices=checked)


@pytest.mark.parametrize("checked", [False, True])
def test_an_input_is_not_overwritten_when_an_index_is_bad(checked):
    with FusionDefinition() as fd:
        target, index = fd.define_tensor([-1]), fd.define_tensor([-1], dtype=DataType.Int)
        fd.add_output(ops.scatter(target, index, fd.define_scalar(9.0), 0), target)
    x = TABLE.copy()
    with pytest.raises(FuserError, match="scatter: the index 5 "):
        fd.execute([x, np.int64([1, 5])], check_indices=checked)
    assert x.tolist() == [10, 20, 30]


def test_a_file_name_stays_text_in_cuda_and_in_mlir():
    name, scope = 'a"); __trap(); //\\größe??/\n.py', {"ops": ops}
    exec(compile("pick = lambda x, i: ops.gather(x, i, 0)", name, "exec"), scope)
    fd, inputs = jit(scope["pick"]).definition_for(TABLE, np.int64([0, 3]))
    with pytest.raises(FuserError) as raised:
        fd.execute(inputs)
    assert raised.value.location.file == name
    assert "trap;" not in compile_ptx(fd.fec.get_cuda_kernel(inputs), 80)
    stored = FusionDefinition.from_mlir(print_module(fd.fec._executor.module))
    with pytest.raises(FuserError) as raised:
        stored.execute(inputs)
    assert raised.value.location.file == name


TORCH_LOOKUPS = {
    "index": lambda x, i: x[i],
    "two_indices": lambda x, i: x[i.new_ones(2), i],
    "gather": lambda x, i: x.gather(1, i[None]),
    "take_along_dim": lambda x, i: x.take_along_dim(i[None], 1),
    "take": lambda x, i: x[0].take(i),
    "index_select": lambda x, i: x.index_select(1, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "scatter": lambda x, i: x[:2].scatter(1, i[:, None], 1),
    "scatter_add": lambda x, i: x[:2].scatter_add(1, i[:, None], x[:2, :1]),
    "one_hot": lambda x, i: F.one_hot(i, 3) * x[0],
    "index_fill": lambda x, i: x.index_fill(0, i, 5),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
}


@pytest.mark.parametrize("name", TORCH_LOOKUPS)
def test_the_backend_refuses_just_the_indices_that_eager_refuses(name):
    torch.compiler.reset()
    function, x = TORCH_LOOKUPS[name], torch.arange(9.0).view(3, 3)
    fast = torch.compile(function, backend="fuser_mlir")
    for value in (2, 3, -1, -4, 1):
        index = torch.tensor([0, value])
        try:
            expected = function(x, index)
        except (IndexError, RuntimeError):
            with pytest.raises((IndexError, RuntimeError), match="out of (range|bounds)|must"):
                fast(x, index)
        else:
            torch.testing.assert_close(fast(x, index), expected)


def test_equal_regions_of_a_model_report_their_own_lines():
    def model(x, i, j):
        first = x.index_select(0, i) + 1
        y = first @ x
        return y.index_select(0, j) + 1

    fast, x, good = torch.compile(model, backend="fuser_mlir"), torch.eye(3), torch.arange(3)
    for offset, indices in ((1, (good + 1, good)), (3, (good, good + 1))):
        with pytest.raises(FuserError) as raised:
            fast(x, *indices)
        assert raised.value.location.line == model.__code__.co_firstlineno + offset


ON_THE_DEVICE = {
    "jit": ("take_along_axis", "pick(x, index)"),
    "backend": ("aten.embedding", "torch.compile(embed, backend='fuser_mlir')(x, index)"),
    "graph": ("take_along_axis", "graph.replay()"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("case", ON_THE_DEVICE)
def test_device_arrays_fail_an_assertion(case, tmp_path):
    op, call = ON_THE_DEVICE[case]
    script = f"""\
        import torch
        from fuser_mlir import jit, ops
        pick = jit(lambda x, i: ops.take_along_axis(x, i, 0))
        embed = lambda x, i: torch.nn.functional.embedding(i, x[:, None])
        x, index = torch.rand(3).cuda(), torch.zeros(4096, dtype=torch.int64).cuda()
        pick(x.cpu(), index.cpu())
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            pick(x, index)
        index[1000:] = -12345678901
        {call}
        torch.cuda.synchronize()
    """
    (path := tmp_path / "model.py").write_text(textwrap.dedent(script))
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)
    (report,) = (line for line in done.stderr.splitlines() if "Assertion" in line)
    assert f"model.py:{4 if case == 'backend' else 3}: {op}:" in report
    assert "the index -12345678901 is out of range for an axis of size 3" in report
    assert done.returncode and "device-side assert" in done.stderr
