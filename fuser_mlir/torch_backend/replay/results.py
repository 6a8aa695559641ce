"""Gives the results of a CUDA graph to its caller, so that no later replay can change them.

A result that the user sees is copied. One that only later graphs read, such as an activation that
is saved for the backward pass, is lent, and its pool then waits for it to be dropped.
"""

from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fuser_mlir.runtime.arrays.array_info import dense_order
from fuser_mlir.torch_backend.replay.forms import picker
from fuser_mlir.torch_backend.replay.pools import Loan, Pool

_torch: Any = torch
_view, _copy_each = _torch._C._dynamo.guards._reinterpret_tensor, _torch._foreach_copy_


class Copier:
    """Copies tensors like the examples, in one launch for each type."""

    def __init__(self, examples: Sequence[Tensor]) -> None:
        by_type = sorted(range(len(examples)), key=lambda n: str(examples[n].dtype))
        self._groups = [picker(list(g)) for _, g in groupby(by_type, lambda n: examples[n].dtype)]

    def copy(self, targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
        for pick in self._groups:
            _copy_each(pick(targets), pick(sources))


class _Carrier(NamedTuple):
    position: int
    example: Tensor
    owner: Tensor
    """Only this input or output may be the same object as the carrier."""


class Results:
    """Describes each output as a view of a *carrier*: an input, a copy or a lent tensor."""

    def __init__(
        self, outputs: Sequence[Any], inputs: Sequence[Any], visible: Container[int], pool: Pool
    ) -> None:
        carriers = {
            _key(x): _Carrier(n, x, x)
            for n, x in enumerate(inputs)
            if isinstance(x, Tensor) and x.numel()
        }
        self._copied: list[Tensor] = []
        self._lent: list[Tensor] = []
        tensors = [(n, x) for n, x in enumerate(outputs) if isinstance(x, Tensor)]
        for position, x in sorted(tensors, key=lambda pair: pair[0] not in visible):
            if _key(x) not in carriers:
                whole = _whole(x, pool)
                (self._copied if position in visible else self._lent).append(whole)
                count = len(inputs) + len(self._copied) + len(self._lent)
                carriers[_key(x)] = _Carrier(count - 1, whole, x)
        self.loan = Loan(self._lent)
        self._copier = Copier(self._copied)
        self._builders = [
            _builder(x, carriers[_key(x)]) if isinstance(x, Tensor) else partial(_constant, x)
            for x in outputs
        ]

    def take(self, inputs: Sequence[Any]) -> list[Any]:
        copies = list(map(torch.empty_like, self._copied))
        self._copier.copy(copies, self._copied)
        lent = (_view(x, x.shape, x.stride(), 0) for x in self._lent)
        carriers = [*inputs, *copies, *lent]
        return [build(carriers) for build in self._builders]


def _key(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _whole(x: Tensor, pool: Pool) -> Tensor:
    """Returns a tensor over all of a result's memory, in the result's layout if that is dense."""
    storage = x.untyped_storage()
    whole = x.new_empty(0).set_(pool.borrowed(storage))
    is_dense = x.nbytes == storage.nbytes() and dense_order(x.shape, x.stride()) is not None
    return _view(whole, x.shape, x.stride(), 0) if is_dense else whole


def _constant(value: Any, carriers: Sequence[Any]) -> Any:
    return value


def _builder(x: Tensor, found: _Carrier) -> Callable[[Sequence[Any]], Tensor]:
    position, carrier, owner = found
    shape, strides, dtype, is_view = x.shape, x.stride(), x.dtype, x._is_view()
    distance = x.storage_offset() * dtype.itemsize - carrier.storage_offset() * carrier.itemsize
    if x is owner and (shape, strides, distance) == (carrier.shape, carrier.stride(), 0):
        return itemgetter(position)

    def build(carriers: Sequence[Any]) -> Tensor:
        source = carriers[position]
        offset = (source.storage_offset() * source.itemsize + distance) // dtype.itemsize
        if source.dtype is dtype:
            view = source.as_strided(shape, strides, offset)
            return view if is_view else view.detach()  # autograd forbids writes to a view
        return source.new_empty(0, dtype=dtype).set_(
            source.untyped_storage(), offset, shape, strides
        )

    return build
