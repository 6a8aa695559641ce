"""Defines the `jit` decorator, and the cache of the definitions that it has traced."""

from __future__ import annotations

import functools
import re
import sys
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
from fuser_mlir.frontend.tracing.dispatch import run_trace
from fuser_mlir.frontend.tracing.frameworks import torch_context
from fuser_mlir.frontend.tracing.trace import Trace
from fuser_mlir.frontend.tracing.trees import flatten
from fuser_mlir.frontend.tracing.walk import is_immutable, weak_reference
from fuser_mlir.runtime.arrays.kinds import kind_of
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.call_key import Matcher

_MAX_SIGNATURES, _MAX_TRACES_PER_SIGNATURE, _MAX_FAST_PATHS = 256, 64, 8


class _FastPath(NamedTuple):
    """Recognizes a repeat of a call on a GPU, if that had no containers among its arguments."""

    length: int
    keywords: tuple[str, ...]
    positions: list[int]
    """These are the positions of the inputs among the arguments."""
    matches: Matcher
    settings_changed: Callable[[], bool] | None
    run: Run
    constants: list[tuple[int, object]]
    objects: list[int]
    state: Hashable
    trace: Trace


class JitFunction:
    """Wraps a function of tensors so that it takes arrays. `jit` returns one."""

    def __init__(
        self, function: Callable[..., Any], approximate: bool, autotune: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._approximate, self._autotune = function, approximate, autotune
        self._captures = Captures(function)
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}
        self._programs: dict[Hashable, Trace] = {}
        """This has the traces by their program, so that an equal new trace compiles nothing."""
        self._fast_paths: tuple[_FastPath, ...] = ()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from fuser_mlir.frontend.tracing.frameworks.dynamo import call_in_graph

            return call_in_graph(self, args, kwargs)
        if OPEN.get() is not None and not _has_arrays(args, kwargs):
            return self._function(*args, **kwargs)
        values, names = ((*args, *kwargs.values()), tuple(kwargs)) if kwargs else (args, ())
        for fast_path in self._fast_paths:
            length, keywords, positions, matches, changed, run, constants, objects, state, trace = (
                fast_path
            )
            if len(values) != length or names != keywords:
                continue
            inputs = [values[index] for index in positions] if constants or objects else values
            if not matches(inputs) or (changed and changed()):
                continue
            if constants and not all(
                _is_same(values[index], constant) for index, constant in constants
            ):
                continue
            now = self._captures.state(objects and [values[index] for index in objects])
            if now is state or now == state:
                try:
                    return trace.results(run(inputs))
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
        arguments = Arguments(self._function, args, kwargs)
        cache, names = self._trace(arguments)[0].definition._cache_to_explain(), arguments.names()
        return cache._explain(arguments.inputs, None, [names[n] for n in arguments.positions])

    def torch_op_for(self, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
        """Returns the op that stands for such a call in torch's graphs, and its arguments."""
        from fuser_mlir.frontend.tracing.frameworks.torch_op import op_for

        arguments = Arguments(self._function, args, kwargs)
        return op_for(self._trace(arguments)[0].program(), arguments.inputs)

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        return self if instance is None else _BoundJitFunction(self, instance)

    def __reduce__(self) -> Any:
        """Pickles and copies it by name, as a plain function is."""
        return vars(self)["__qualname__"]

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(self._function, args, kwargs)
        trace, state = self._trace(arguments)
        try:
            outputs, repeater = run_trace(trace, arguments)
        except FuserError as error:
            _name_arguments(error, arguments)
            raise
        if repeater and state is not None:
            values = (*args, *kwargs.values())
            self._add_fast_path(arguments, values, tuple(kwargs), trace, state, *repeater)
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
            trace = Trace(self._function, arguments, self._approximate, self._autotune)
            read = self._captures.read_by(trace.observation.codes, arguments.objects)
            if (lookup := trace.observation.type_lookup) and read.has_only_library_types():
                raise type_tests.mismatch(lookup)
            trace.compile(self._programs.get(trace.key))
            _store_bounded(self._programs, trace.key, trace)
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
        matches: Matcher,
        run: Run,
    ) -> None:
        if trace.depends_on_numbers or trace.edits_containers:
            return
        changed = torch_context.change_test(arguments.inputs, trace.reads_default_float)
        if [*map(id, values)] != [*map(id, arguments.leaves)] or (changed and changed()):
            return
        positions = arguments.positions
        others = [(index, x) for index, x in enumerate(values) if index not in positions]
        constants = [(index, x) for index, x in others if is_immutable(x)]
        objects = [index for index, x in others if not is_immutable(x)]
        new = _FastPath(
            len(values),
            keywords,
            positions,
            matches,
            changed,
            run,
            constants,
            objects,
            state,
            trace,
        )
        self._fast_paths = (new, *self._fast_paths)[:_MAX_FAST_PATHS]

    def _watch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], bool]:
        """Returns a test of whether such a call would still build the same, for torch.compile."""
        arguments = Arguments(self._function, args, kwargs)
        trace, state = self._trace(arguments)
        if state is None or trace.edits_containers:
            raise FuserError(
                "torch.compile cannot capture a jit function that changes a list or a dict, or "
                "that reads what cannot be watched: pass that in as an argument, or call the "
                "function under torch.compiler.disable",
                user_location(),
            )
        captures, objects = self._captures, list(map(weak_reference, arguments.objects))
        return lambda: captures.state([read() for read in objects]) == state


class _BoundJitFunction(JitFunction):
    def __init__(self, unbound: JitFunction, instance: object) -> None:
        self._unbound, self._instance, self._approximate = unbound, instance, unbound._approximate
        self._autotune = unbound._autotune

    @property
    def __wrapped__(self) -> MethodType:
        return MethodType(self._unbound._function, self._instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._unbound(self._instance, *args, **kwargs)

    def definition_for(self, /, *args: Any, **kwargs: Any) -> tuple[FusionDefinition, list[Any]]:
        return self._unbound.definition_for(self._instance, *args, **kwargs)

    def torch_op_for(self, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
        return self._unbound.torch_op_for(self._instance, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> JitFunction:
        return self

    def __reduce__(self) -> Any:
        return _BoundJitFunction, (self._unbound, self._instance)


@overload
def jit(
    function: Callable[..., Any], /, *, approximate: bool = True, autotune: bool = False
) -> JitFunction: ...
@overload
def jit(
    *, approximate: bool = True, autotune: bool = False
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    approximate: bool = True,
    autotune: bool = False,
) -> Any:
    """Turns a function of tensors into one of arrays, which runs as a fusion.

    Arrays and floats are its inputs. Other arguments are constants that it is built for.
    `approximate=False` keeps all math accurate, also where only 16 bits of it are returned.
    `autotune=True` times the schedulers' proposals on the GPU, and keeps the fastest.
    """
    if function is None:
        return functools.partial(jit, approximate=approximate, autotune=autotune)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {function!r}")
    return JitFunction(function, approximate, autotune)


def _store_bounded(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    cache[key] = value
    if len(cache) > _MAX_SIGNATURES:
        del cache[next(iter(cache))]


def _name_arguments(error: FuserError, arguments: Arguments) -> None:
    """Puts an error about the definition's inputs in terms of the function's arguments."""
    error.message = re.sub(
        r"\binput (\d+)",
        lambda found: f"argument {arguments.names()[arguments.positions[int(found[1])]]}",
        error.message,
    )
    error.location = error.location or user_location()


def _is_same(value: object, constant: object) -> bool:
    return type(value) is type(constant) and value == constant


def _has_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    leaves: list[Any] = []
    flatten((args, kwargs), leaves)
    return any(map(kind_of, leaves))
