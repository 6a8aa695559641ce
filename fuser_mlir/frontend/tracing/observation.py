"""Watches a function while it is traced, to learn how it reads state through other code.

Python's profiling hook reports each call. Python code that runs on the function's behalf, such as a
scheduler's `get_last_lr`, is noted, so that what it reads can be watched too. A compiled function
that is not known to be pure, such as `time.time`, reads what cannot be watched. So does any op on
the elements of a torch tensor, which can be written in ways that leave no trace.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from types import CodeType, FrameType
from typing import Any

from fuser_mlir.errors import Location
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.tracing import type_tests
from fuser_mlir.frontend.tracing.native_code import is_pure
from fuser_mlir.frontend.values import Val
from fuser_mlir.runtime.plans.gc_pause import without_garbage_collection

_TRUSTED_MODULES = (
    "fuser_mlir.",
    "xdsl.",
    "numpy.",
    "ml_dtypes.",
    "importlib.",
    "_frozen_importlib.",
)
_TRUSTED_MODULES += (
    "warnings.",
    "torch.amp.autocast_mode.",
    "torch.autograd.grad_mode.",
    "torch.overrides.",
    "torch._tensor.",
    "torch._jit_internal.",
    "torch.functional.",
    "torch.nn.functional.",
    "jax._src.numpy.scalar_types.",
)
"""What these modules do is pure, or only gives output, or is seen in another way."""
_TRUSTED_FUNCTIONS = {
    "logging.": "getLogger debug info warning error critical log".split(),
    "torch.nn.modules.module.": ["__getattr__"],  # which `ObjectWalk` imitates
}
_IMPURE_MODULES = ("numpy.random.", "numpy.lib._npyio_impl.", "numpy._core.memmap.")
_PASS_THROUGH_MODULES = (
    "fuser_mlir.frontend.tracing.jit.",
    "fuser_mlir.frontend.tracing.gradients.",
    "abc.",
    "contextlib.",
    "enum.",
    "functools.",
    "torch.utils._contextlib.",
)
_PASS_THROUGH_MODULES += ("typing.", "dataclasses.", "copy.", "re.")
"""These read nothing of their own, but may call code that does."""
_TENSOR_METADATA = frozenset(
    "shape dtype ndim device is_cuda size dim numel __len__ __hash__".split()
)
"""These attributes of a torch tensor are covered by the captured state."""
_TENSOR_CLASSES = ("Tensor", "TensorBase", "Parameter", "Size", "_VariableFunctionsClass")
_TENSOR_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._special")
_DTYPE_GETTER = vars(Val)["dtype"].fget.__code__


class Observation:
    def __init__(self, on_autograd_function: Callable[[Location], None]) -> None:
        """The callback gets the line of each call of a `torch.autograd.Function`."""
        self._on_autograd_function = on_autograd_function
        self.codes: dict[CodeType, dict[str, Any]] = {}
        """This maps the Python code that ran to its globals, in the order of the first calls."""
        self.is_complete = True
        """This is true if the function read everything through that code."""
        self.type_lookup: Location | None = None
        """This is the line where the function asked whether a set or a dict has a `DataType`."""
        self._is_in_get = False
        self._callers: set[int] = {id(Observation.run.__code__)}

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        tensor_reads = _tensor_watcher(torch)(self) if torch else nullcontext()
        with without_garbage_collection(), tensor_reads, self._hooked():  # finalizers are calls too
            return function(*args, **kwargs)

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        other: Any = sys.getprofile()
        if other is not None and not (callable(other) or hasattr(other, "enable")):
            self.is_complete = False  # a compiled profiler, which could not be put back
            yield
            return
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            if other is None or callable(other):
                sys.setprofile(other)
            else:
                other.enable()

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call":
            if (caller := frame.f_back) is not None and id(caller.f_code) in self._callers:
                self._on_call(frame, caller)
        elif event != "return" and id(frame.f_code) in self._callers:
            self._is_in_get = event == "c_call" and argument.__name__ == "get"
            if frame.f_code in self.codes and not (
                is_pure(argument) or _is_tensor_method(argument)
            ):
                self.is_complete = False

    def _on_call(self, frame: FrameType, caller: FrameType) -> None:
        code, module = frame.f_code, f"{frame.f_globals.get('__name__')}."
        if module == "torch.autograd.function." and code.co_name == "apply":
            self._on_autograd_function(type_tests.location_of(caller))
        if code is DataType.__hash__.__code__:
            if self._is_in_get or type_tests.is_membership_test(caller):
                self.type_lookup = type_tests.location_of(caller)
        elif code is _DTYPE_GETTER:
            if type_tests.is_identity_test(caller):
                raise type_tests.mismatch(type_tests.location_of(caller))
        elif module.startswith(_PASS_THROUGH_MODULES) or code.co_name == "decorate_autocast":
            self._callers.add(id(code))
        elif module.startswith(_IMPURE_MODULES):
            self.is_complete = False
        elif not (
            module.startswith(_TRUSTED_MODULES)
            or code.co_name in _TRUSTED_FUNCTIONS.get(module, ())
        ):
            self._callers.add(id(code))
            self.codes.setdefault(code, frame.f_globals)


def _is_tensor_method(method: Any) -> bool:
    """Returns whether a function is one of torch's ops, which the tensor watcher judges."""
    owner = method.__qualname__.partition(".")[0]
    return owner in _TENSOR_CLASSES or method.__module__ in _TENSOR_MODULES


@cache
def _tensor_watcher(torch: Any) -> Callable[[Observation], Any]:
    class TensorWatcher(torch.overrides.TorchFunctionMode):
        def __init__(self, observation: Observation) -> None:
            super().__init__()
            self._observation = observation

        def __torch_function__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            named = op.__self__ if getattr(op, "__name__", None) == "__get__" else op
            is_traced = any(kind.__module__.startswith("fuser_mlir.") for kind in types)
            name = getattr(named, "__name__", None)
            if not is_traced and name not in _TENSOR_METADATA and name != "_set_grad_enabled":
                self._observation.is_complete = False
            return op(*args, **(kwargs or {}))

    return TensorWatcher
