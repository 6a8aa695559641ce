"""An array means to a fusion what it means to its library, and a result is an ordinary array."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fuser_mlir import DataType, FuserError, jit, ops
from fuser_mlir.runtime.library.generators import draw_on_gpu
from tests.support.defining import define


def test_the_elements_of_a_computed_result_do_not_share_memory():
    def results(x, row):
        computed = [x + 1, ops.set(x), ops.cast(x, DataType.Float), ops.permute(-x, [1, 0])]
        return *computed, ops.expand(row, x.shape) * 2, ops.sum(x, 1), (x * 3)[:, 1:]

    row = np.arange(3.0)
    x = np.broadcast_to(row, (2, 3))
    wanted = [x + 1, x, x, -x.T, x * 2, x.sum(1), x[:, 1:] * 3]
    for got, want in zip(jit(results)(x, row), wanted, strict=True):
        np.testing.assert_array_equal(got, want)
        assert 0 not in got.strides


def test_an_explicit_expand_is_a_view():
    assert jit(lambda x: ops.expand(x + 1, [2, 3]))(np.zeros(3)).strides == (0, 8)


class Tagged(np.ndarray):
    pass


class WithUnits(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


@pytest.mark.parametrize("kind", [np.ma.MaskedArray, np.matrix, WithUnits])
def test_an_array_that_computes_in_its_own_way_is_refused(kind):
    plain = np.ones((2, 2))
    fd, square = define(lambda ops, t: t * t, plain), jit(lambda x: x * x)
    for run in (square, lambda x: fd.execute([x])):
        run(plain)
        with pytest.raises(FuserError, match=f"a {kind.__name__} means more than its elements"):
            run(plain.view(kind))


def test_a_tensor_that_computes_in_its_own_way_is_refused():
    class Scaled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, op, types, args=(), kwargs=None):
            return super().__torch_function__(op, types, args, kwargs)

    with pytest.raises(FuserError, match="argument x: a Scaled computes in its own way"):
        jit(lambda x: x * x)(torch.ones(2).as_subclass(Scaled))


def test_subclasses_that_only_hold_elements_are_taken(tmp_path):
    class Plain(torch.Tensor):
        pass

    (mapped := np.memmap(tmp_path / "x", np.float32, "w+", shape=2)).fill(3)
    tensor = torch.full((2,), 3.0)
    for x in (mapped, tensor.numpy().view(Tagged), tensor.as_subclass(Plain)):
        assert jit(lambda x: x * x)(x).tolist() == [9, 9]


def test_a_numpy_number_that_offers_dlpack_is_still_a_number():
    class Exported(np.float32):
        def __dlpack__(self, **options):
            pytest.fail("it was taken for an array")

    assert jit(lambda x, p: x * p)(np.ones(1), Exported(3)) == 3


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(8) as threads:
        yield lambda draw, count: [
            x
            for part in threads.map(lambda _: [draw() for _ in range(count)], range(8))
            for x in part
        ]
    sys.setswitchinterval(interval)


def test_threads_never_take_the_same_offset(eager_threads):
    class Generator:
        offset = 0

        def get_offset(self):
            offset = self.offset
            time.sleep(0)  # another thread gets its turn
            return offset

        def set_offset(self, offset):
            self.offset = offset

        def initial_seed(self):
            return 0

    generator = Generator()
    assert len(set(eager_threads(lambda: draw_on_gpu(generator), 50))) == 400


@pytest.mark.parametrize(
    "device, count", [("cpu", 3), pytest.param("cuda", 2000, marks=pytest.mark.gpu)]
)
def test_threads_never_draw_the_same_numbers(eager_threads, device, count):
    draw, like = jit(lambda x: ops.rand_like(x)), torch.empty(8, device=device)
    draw(like)
    rows = torch.stack(eager_threads(lambda: draw(like), count))
    assert len(rows.unique(dim=0)) == len(rows)
