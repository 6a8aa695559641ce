"""The decorator, and the cache of the definitions that it has built."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, NamedTuple, overload

from fuser_mlir.errors import FuserError
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend.definition import FusionDefinition
from fuser_mlir.frontend.recording import OPEN, user_location
from fuser_mlir.frontend.tracing.arguments import Arguments
from fuser_mlir.frontend.tracing.surroundings import Surroundings, is_immutable
from fuser_mlir.frontend.tracing.trace import Trace
from fuser_mlir.frontend.tracing.trees import flatten
from fuser_mlir.runtime.arrays import kind_of
from fuser_mlir.runtime.call_key import Matcher

_MAX_FORMS, _MAX_TRACES_OF_A_FORM, _MAX_SHORTCUTS = 256, 64, 8


class _Shortcut(NamedTuple):
    """Recognizes a repeat of a call on a GPU, if that had no containers among its arguments."""

    length: int
    keywords: tuple[str, ...]
    positions: list[int]
    """Of the inputs among the arguments."""
    matches: Matcher
    constants: list[tuple[int, object]]
    objects: list[int]
    state: Hashable
    trace: Trace


class JitFunction:
    """What `jit` returns."""

    def __init__(self, function: Callable[..., Any], approximate: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._approximate = function, approximate
        self._surroundings = Surroundings(function)
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}
        self._shortcuts: tuple[_Shortcut, ...] = ()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if OPEN.get() is not None and not _has_arrays(args, kwargs):
            return self._function(*args, **kwargs)
        values, names = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
        for shortcut in self._shortcuts:
            length, keywords, positions, matches, constants, objects, state, trace = shortcut
            if len(values) != length or names != keywords:
                continue
            inputs = [values[at] for at in positions] if constants or objects else values
            if not matches(inputs):
                continue
            if constants and not all(_is_same(values[at], each) for at, each in constants):
                continue
            now = self._surroundings.state(objects and [values[at] for at in objects])
            if now is state or now == state:
                return trace.results(trace.execute(inputs))
        return self._call(args, kwargs)

    def definition_for(self, /, *args: Any, **kwargs: Any) -> tuple[FusionDefinition, list[Any]]:
        """The definition that a call with these arguments runs, and the inputs that it passes."""
        arguments = Arguments(self._function, args, kwargs)
        return self._trace(arguments)[0].definition, arguments.inputs

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """How a call with these arguments runs, and why."""
        definition, inputs = self.definition_for(*args, **kwargs)
        return definition.explain(inputs)

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        return self if instance is None else _BoundJitFunction(self, instance)

    def __reduce__(self) -> Any:
        """By name, as a function is pickled and copied."""
        return vars(self)["__qualname__"]

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self._function, args, kwargs)
        trace, state = self._trace(arguments)
        try:
            outputs = trace.execute(arguments.inputs)
        except FuserError as error:
            error.message = re.sub(
                r"\binput (\d+)",
                lambda found: f"argument {arguments.name(arguments.positions[int(found[1])])}",
                error.message,
            )
            error.location = error.location or user_location()
            raise
        self._remember(arguments, (*args, *kwargs.values()), tuple(kwargs), trace, state)
        return trace.results(outputs)

    def _trace(self, arguments: Arguments) -> tuple[Trace, Hashable]:
        """A trace for the arguments, and the state of the surroundings that it serves, if any."""
        with self._lock:
            state = self._surroundings.state(arguments.objects)
            traces = self._traces.get(key := (state, arguments.form), ())
            for trace in traces:
                if trace.serves(arguments):
                    return trace, state
            trace = Trace(self._function, arguments, self._approximate)
            # A function that changes what it reads must run again to do so again.
            if self._surroundings.state(arguments.objects) != state:
                return trace, None
            self._traces[key] = (trace, *traces)[:_MAX_TRACES_OF_A_FORM]
            if len(self._traces) > _MAX_FORMS:
                del self._traces[next(iter(self._traces))]
            return trace, state

    def _remember(
        self,
        arguments: Arguments,
        values: tuple[Any, ...],
        keywords: tuple[str, ...],
        trace: Trace,
        state: Hashable,
    ) -> None:
        if state is None or trace.depends_on_numbers:
            return
        if [*map(id, values)] != [*map(id, arguments.leaves)]:
            return
        if matches := trace.definition.fec._executor.matcher_of(arguments.inputs):
            positions = arguments.positions
            others = [(at, x) for at, x in enumerate(values) if at not in positions]
            constants = [(at, x) for at, x in others if is_immutable(x)]
            objects = [at for at, x in others if not is_immutable(x)]
            new = _Shortcut(
                len(values), keywords, positions, matches, constants, objects, state, trace
            )
            self._shortcuts = (new, *self._shortcuts)[:_MAX_SHORTCUTS]


class _BoundJitFunction(JitFunction):
    def __init__(self, unbound: JitFunction, instance: object) -> None:
        self._unbound, self._instance = unbound, instance
        self.__wrapped__ = MethodType(unbound._function, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._unbound(self._instance, *args, **kwargs)

    def definition_for(self, /, *args: Any, **kwargs: Any) -> tuple[FusionDefinition, list[Any]]:
        return self._unbound.definition_for(self._instance, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        return self

    def __reduce__(self) -> Any:
        return _BoundJitFunction, (self._unbound, self._instance)


@overload
def jit(function: Callable[..., Any], /, *, approximate: bool = True) -> JitFunction: ...
@overload
def jit(*, approximate: bool = True) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Callable[..., Any] | None = None, /, *, approximate: bool = True) -> Any:
    """Turns a function of tensors into one of arrays, which runs as a fusion.

    Arrays and floats are its inputs. Other arguments are constants that it is built for.
    `approximate=False` keeps all math accurate, also where only 16 bits of it are returned.
    """
    if function is None:
        return functools.partial(jit, approximate=approximate)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {function!r}")
    return JitFunction(function, approximate)


def _is_same(value: object, constant: object) -> bool:
    return type(value) is type(constant) and value == constant


def _has_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves: list[Any] = []
    flatten((args, kwargs), leaves)
    return any(map(kind_of, leaves))
