"""Defines the `jit` decorator, and the cache of the definitions that it has traced."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, NamedTuple, overload

from fuser_mlir.errors import FuserError
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.recording import OPEN, user_location
from fuser_mlir.frontend.tracing import type_tests
from fuser_mlir.frontend.tracing.arguments import Arguments
from fuser_mlir.frontend.tracing.captures import Captures, State
from fuser_mlir.frontend.tracing.container_edits import apply_edits
from fuser_mlir.frontend.tracing.gradients import gradient_test
from fuser_mlir.frontend.tracing.trace import Trace
from fuser_mlir.frontend.tracing.trees import flatten
from fuser_mlir.frontend.tracing.walk import is_immutable
from fuser_mlir.runtime.arrays.kinds import kind_of
from fuser_mlir.runtime.calls.call_key import Matcher

_MAX_SIGNATURES, _MAX_TRACES_PER_SIGNATURE, _MAX_FAST_PATHS = 256, 64, 8


class _FastPath(NamedTuple):
    """Recognizes a repeat of a call on a GPU, if that had no containers among its arguments."""

    length: int
    keywords: tuple[str, ...]
    positions: list[int]
    """These are the positions of the inputs among the arguments."""
    matches: Matcher
    may_lose_gradient: Callable[[], bool] | None
    constants: list[tuple[int, object]]
    objects: list[int]
    state: Hashable
    trace: Trace


class JitFunction:
    """Wraps a function of tensors so that it takes arrays. `jit` returns one."""

    def __init__(self, function: Callable[..., Any], approximate: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._approximate = function, approximate
        self._captures = Captures(function)
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}
        self._programs: dict[Hashable, Trace] = {}
        """This has the traces by their program, so that an equal new trace compiles nothing."""
        self._fast_paths: tuple[_FastPath, ...] = ()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if OPEN.get() is not None and not _has_arrays(args, kwargs):
            return self._function(*args, **kwargs)
        values, names = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
        for fast_path in self._fast_paths:
            length, keywords, positions, matches, loses, constants, objects, state, trace = (
                fast_path
            )
            if len(values) != length or names != keywords:
                continue
            inputs = [values[index] for index in positions] if constants or objects else values
            if not matches(inputs) or (loses and loses()):
                continue
            if constants and not all(
                _is_same(values[index], constant) for index, constant in constants
            ):
                continue
            now = self._captures.state(objects and [values[index] for index in objects])
            if now is state or now == state:
                try:
                    return trace.results(trace.execute(inputs))
                except FuserError as error:
                    _name_arguments(error, Arguments(self._function, args, kwargs))
                    raise
        return self._call(args, kwargs)

    def definition_for(self, /, *args: Any, **kwargs: Any) -> tuple[FusionDefinition, list[Any]]:
        """Returns the definition that such a call runs, and the inputs that it passes."""
        arguments = Arguments(self._function, args, kwargs)
        return self._trace(arguments)[0].definition, arguments.inputs

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Explains how a call with these arguments runs, and why."""
        definition, inputs = self.definition_for(*args, **kwargs)
        return definition.explain(inputs)

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        return self if instance is None else _BoundJitFunction(self, instance)

    def __reduce__(self) -> Any:
        """Pickles and copies it by name, as a plain function is."""
        return vars(self)["__qualname__"]

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self._function, args, kwargs)
        arguments.refuse_gradients()
        trace, state = self._trace(arguments)
        try:
            outputs = trace.execute(arguments.inputs)
        except FuserError as error:
            _name_arguments(error, arguments)
            raise
        self._add_fast_path(arguments, (*args, *kwargs.values()), tuple(kwargs), trace, state)
        if not trace.edits_containers:
            return trace.results(outputs)
        result, edits = trace.results(outputs)
        apply_edits(edits, (args, kwargs))
        return result

    def _trace(self, arguments: Arguments) -> tuple[Trace, Hashable]:
        """Returns a trace for the arguments, and the captured state that it holds for, if any."""
        with self._lock:
            state = self._captures.state(arguments.objects)
            traces = self._traces.get(key := (state, arguments.signature), ())
            for trace in traces:
                if trace.serves(arguments):
                    return trace, state
            trace = Trace(self._function, arguments, self._approximate)
            read = self._captures.read_by(trace.observation.codes, arguments.objects)
            if (lookup := trace.observation.type_lookup) and read.has_only_library_types():
                raise type_tests.mismatch(lookup)
            trace.compile(self._programs.get(trace.program))
            _store_bounded(self._programs, trace.program, trace)
            if read.is_opaque or not self._is_repeatable(trace, state, arguments):
                return trace, None
            _store_bounded(self._traces, key, (trace, *traces)[:_MAX_TRACES_PER_SIGNATURE])
            return trace, state

    def _is_repeatable(self, trace: Trace, before: State, arguments: Arguments) -> bool:
        """Returns whether the function would build the same again in the same state.

        One that changes what it reads must run again to do so again.
        """
        seen, captures = trace.observation, self._captures
        return (
            seen.is_complete
            and captures.follow(seen.codes, arguments.objects)
            and captures.state(arguments.objects) == before
        )

    def _add_fast_path(
        self,
        arguments: Arguments,
        values: tuple[Any, ...],
        keywords: tuple[str, ...],
        trace: Trace,
        state: Hashable,
    ) -> None:
        if state is None or trace.depends_on_numbers or trace.edits_containers:
            return
        if [*map(id, values)] != [*map(id, arguments.leaves)]:
            return
        if matches := trace.definition.fec._executor.matcher_of(arguments.inputs):
            positions = arguments.positions
            others = [(index, x) for index, x in enumerate(values) if index not in positions]
            constants = [(index, x) for index, x in others if is_immutable(x)]
            objects = [index for index, x in others if not is_immutable(x)]
            loses = gradient_test(arguments.inputs)
            if loses and loses():  # the fast path would not be taken
                return
            new = _FastPath(
                len(values), keywords, positions, matches, loses, constants, objects, state, trace
            )
            self._fast_paths = (new, *self._fast_paths)[:_MAX_FAST_PATHS]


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


def _store_bounded(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    cache[key] = value
    if len(cache) > _MAX_SIGNATURES:
        del cache[next(iter(cache))]


def _name_arguments(error: FuserError, arguments: Arguments) -> None:
    """Puts an error about the definition's inputs in terms of the function's arguments."""
    error.message = re.sub(
        r"\binput (\d+)",
        lambda found: f"argument {arguments.name(arguments.positions[int(found[1])])}",
        error.message,
    )
    error.location = error.location or user_location()


def _is_same(value: object, constant: object) -> bool:
    return type(value) is type(constant) and value == constant


def _has_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves: list[Any] = []
    flatten((args, kwargs), leaves)
    return any(map(kind_of, leaves))
