"""Tells calls apart by their *form*: their numbers, and their tensors' types and layouts."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, Generic, TypeVar

from torch import Tensor, strided
from torch.nn import Parameter

from fuser_mlir.runtime.calls.call_key import Matcher, torch_matcher
from fuser_mlir.torch_backend.rules.products import uses_tf32

T = TypeVar("T")
_MAX_KEYS, _MAX_LAYOUTS = 256, 4


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Is like `itemgetter`, but gives a sequence for any number of positions."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Forms(Generic[T]):
    """Keeps an entry for each form of the calls of one function."""

    def __init__(self, examples: Sequence[Any], new_entry: Callable[[], T]) -> None:
        is_tensor = [isinstance(example, Tensor) for example in examples]
        self._tensors, self._numbers = (
            picker([n for n, each in enumerate(is_tensor) if each is kind])
            for kind in (True, False)
        )
        self._new_entry = new_entry
        self._entries: dict[Hashable, list[tuple[Matcher, T]]] = {}

    def find(self, inputs: Sequence[Any], context: Hashable = None) -> T | None:
        """Returns `None` for the first call of a form, and for one with inputs that have none."""
        tensors, numbers = self._tensors(inputs), self._numbers(inputs)
        key = *map(_spelling, numbers), uses_tf32(), context
        for matches, entry in self._entries.get(key, ()):
            if matches(tensors):
                return entry
        if all(map(is_plain, tensors)) and all(isinstance(x, int | float | None) for x in numbers):
            if len(self._entries) >= _MAX_KEYS:
                self._entries.clear()
            if len(layouts := self._entries.setdefault(key, [])) < _MAX_LAYOUTS:
                layouts.append((torch_matcher(tensors), self._new_entry()))
        return None


def _spelling(number: object) -> Hashable:
    """Keeps apart the numbers that compare as equal, such as 0.0 and -0.0."""
    return number if type(number) is int else isinstance(number, float | bool) and repr(number)


def is_plain(x: Any) -> bool:
    """Returns whether a tensor is no more than the elements in its memory."""
    if type(x) not in (Tensor, Parameter) or x.layout is not strided or x.is_nested:
        return False
    return not (x._is_zerotensor() or x.is_conj() or x.is_neg())
