"""Turns a plan into a part of the XLA program that JAX is tracing.

Each run of launches becomes one custom call, whose results are the buffers that it allocates or
writes. So XLA owns the memory and the order, and the kernels run on its stream with nothing to wait
for. A library call becomes the same math in JAX.
"""

import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.arrays.array_info import is_row_major, span_of
from fuser_mlir.runtime.arrays.jax_arrays import (
    JaxView,
    array_type,
    is_packed,
    read_view,
    write_view,
)
from fuser_mlir.runtime.backends import xla_ffi
from fuser_mlir.runtime.backends.base import Action, evaluated
from fuser_mlir.runtime.cuda.driver import gpu
from fuser_mlir.runtime.cuda.launch import launcher
from fuser_mlir.runtime.library import library_function
from fuser_mlir.runtime.library.with_jax import jax_functions
from fuser_mlir.runtime.plans.plan import (
    Allocate,
    Constant,
    Launch,
    LibraryCall,
    Plan,
    Release,
    Step,
    View,
)

_ATTENTION_OPTIONS = slice(3, 6)
_THREAD = threading.local()
_NUMBERS: dict[Hashable, int] = {}
"""This has the number of each custom call so far, so that a new trace loads no kernel again."""


class _Place(NamedTuple):
    """A slot's tensor lies in the buffer of the slot `root`. Without a window it is that array."""

    root: int
    dtype: DType
    window: JaxView | None = None

    @property
    def offset(self) -> int:
        return self.window.offset if self.window else 0


class _Launches:
    """Runs the kernels of one custom call."""

    def __init__(
        self,
        launches: Sequence[Launch],
        sizes: Mapping[str, int],
        numbers: Mapping[int, Number],
        addresses: Sequence[tuple[int, int, int]],
    ) -> None:
        """`addresses` has a slot, the position of its buffer, and its offset in bytes."""
        self._launches, self._sizes, self._numbers, self._addresses = (
            launches,
            sizes,
            numbers,
            addresses,
        )
        self._actions: dict[int, list[Action]] = {}

    def __call__(self, device: int, stream: int, buffers: list[int]) -> None:
        if device not in self._actions:
            self._actions[device] = [
                launcher(gpu(device), kernel, self._sizes, slots, lambda: _THREAD.stream, int)
                for kernel, slots in self._launches
            ]
        slots: Any = dict(self._numbers)
        for slot, position, offset in self._addresses:
            slots[slot] = buffers[position] + offset
        _THREAD.stream = stream
        for action in self._actions[device]:
            action(slots)


def stage(
    jax: Any, plan: Plan, sizes: Mapping[str, int], inputs: Sequence[Any], dtypes: Sequence[DType]
) -> list[Any]:
    """Returns the outputs for inputs that are row-major arrays, or numbers."""
    stager = _Stager(jax, sizes)
    for slot, (x, dtype) in enumerate(zip(inputs, dtypes, strict=True)):
        if isinstance(x, Number):
            stager.numbers[slot] = x
        else:
            stager.arrays[slot], stager.places[slot] = x, _Place(slot, dtype)
    for step in plan.steps:
        stager.add(step)
    stager.flush()
    return list(map(stager.read, plan.outputs))


class _Stager:
    def __init__(self, jax: Any, sizes: Mapping[str, int]) -> None:
        self._jax, self._sizes = jax, sizes
        self.numbers: dict[int, Number] = {}
        self.places: dict[int, _Place] = {}
        self.arrays: dict[int, Any] = {}
        """This has the current contents of each buffer that has been written."""
        self._types: dict[int, Any] = {}
        self._pending: list[Launch] = []

    def add(self, step: Step) -> None:
        match step:
            case Allocate(slot, shape, strides, dtype):
                window = JaxView(
                    (0,), evaluated(shape, self._sizes), evaluated(strides, self._sizes), 0
                )
                is_plain = is_row_major(window.shape, window.strides)
                stored = window.shape if is_plain else (span_of(window.shape, window.strides),)
                self._types[slot] = array_type(self._jax, stored, dtype)
                self.places[slot] = _Place(slot, dtype, None if is_plain else window)
            case View(slot, source, shape, strides, offset):
                place = self.places[source]
                extents = evaluated(shape, self._sizes), evaluated(strides, self._sizes)
                window = JaxView((0,), *extents, place.offset + offset.evaluate(self._sizes))
                self.places[slot] = place._replace(window=window)
            case Constant(slot, spelling):
                self.numbers[slot] = Literal(spelling).value
            case Launch():
                self._pending.append(step)
            case LibraryCall():
                self.flush()
                self._call_library(step)
            case Release():
                pass
            case _:
                raise FuserError("a collective or a random draw cannot be a part of an XLA program")

    def read(self, slot: int) -> Any:
        root, dtype, window = self.places[slot]
        if root not in self.arrays:  # nothing writes a tensor that is empty or unused
            self.arrays[root] = self._jax.numpy.zeros_like(self._types[root])
        if window is None:
            return self.arrays[root]
        if is_packed(self._jax, dtype):
            words = self.arrays[root].shape[-1]
            strides = (*(stride * words for stride in window.strides), 1)
            window = JaxView((0,), (*window.shape, words), strides, window.offset * words)
        return read_view(self._jax, self.arrays[root].reshape(-1), window)

    def flush(self) -> None:
        """Makes one custom call of the pending launches."""
        launches, self._pending = tuple(self._pending), []
        if not launches:
            return
        used = dict.fromkeys(slot for launch in launches for slot in launch.slots)
        places = {slot: self.places[slot] for slot in used if slot not in self.numbers}
        written = {places[slots[n]].root for kernel, slots in launches for n in kernel.written}
        roots = dict.fromkeys(place.root for place in places.values())
        operands = [root for root in roots if root in self.arrays]
        results = [root for root in roots if root in written or root not in self.arrays]
        positions = {root: position for position, root in enumerate([*operands, *results])}
        addresses = tuple(
            (slot, positions[p.root], p.offset * p.dtype.itemsize) for slot, p in places.items()
        )
        numbers = {slot: self.numbers[slot] for slot in used if slot in self.numbers}
        if (
            key := (launches, tuple(self._sizes.items()), repr(numbers), addresses)
        ) not in _NUMBERS:
            _NUMBERS[key] = xla_ffi.register(
                self._jax, _Launches(launches, self._sizes, numbers, addresses)
            )
        call = self._jax.ffi.ffi_call(
            xla_ffi.NAME,
            [self._types[root] for root in results],
            input_output_aliases={
                operands.index(r): n for n, r in enumerate(results) if r in operands
            },
        )
        found = call(*(self.arrays[root] for root in operands), target=np.int64(_NUMBERS[key]))
        self.arrays.update(zip(results, found, strict=True))

    def _call_library(self, step: LibraryCall) -> None:
        jax = self._jax
        operands = [self.numbers[s] if s in self.numbers else self.read(s) for s in step.operands]
        if step.function.startswith("attention"):
            options = operands[_ATTENTION_OPTIONS]
            if not all(isinstance(option, Number) for option in options) or options[0]:
                raise FuserError(
                    "in an XLA program, sdpfa takes only numbers as its options, and no dropout"
                )
        if is_packed(jax, self.places[step.operands[0]].dtype):
            raise FuserError(f"a {step.function} of 64-bit floats needs jax_enable_x64")
        with jax.default_matmul_precision("highest"):
            outputs = library_function(jax_functions(jax, None), step.function)(*operands)
        for number, slot in step.results:
            _, dtype, window = self.places[slot]
            if not is_packed(jax, dtype):  # which only the unused state of a dropout is
                values = jax.numpy.asarray(outputs[number]).astype(dtype.numpy)
                self.arrays[slot] = write_view(jax, values, window)
