"""Decorators that let a function take its arguments as older versions of nvFuser did."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def formerly(**new_names: str) -> Callable[[F], F]:
    """`@formerly(axes="dims")` accepts `axes=` for `dims=`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            renamed = {new_names.get(name, name): value for name, value in kwargs.items()}
            if len(renamed) != len(kwargs):
                raise TypeError(f"{function.__name__} got one argument under two names")
            return function(*args, **renamed)

        return cast(F, wrapper)

    return decorate


def ignoring(*names: str) -> Callable[[F], F]:
    """Accepts keywords that have no meaning here."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **{k: v for k, v in kwargs.items() if k not in names})

        return cast(F, wrapper)

    return decorate


def drops_original_shape(function: F) -> F:
    """`op(arg, original_shape, values)` is `op(arg, values)`."""

    @functools.wraps(function)
    def wrapper(*args: Any, original_shape: object = None, **kwargs: Any) -> Any:
        lists = [value for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)]
        is_old = len(lists) == 2 and len(args) > 1
        return function(*(args[:1] + args[2:] if is_old else args), **kwargs)

    return cast(F, wrapper)


def takes_stride_order(lay_out: Callable[[Any, Any], Any]) -> Callable[[F], F]:
    """`add_output(t, order)` is `add_output(lay_out(t, order))`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def wrapper(
            self: Any, output: Any, alias_input: Any = None, stride_order: Any = None
        ) -> Any:
            if isinstance(alias_input, list | tuple):
                alias_input, stride_order = None, alias_input
            laid_out = output if stride_order is None else lay_out(output, stride_order)
            return function(self, laid_out, alias_input)

        return cast(F, wrapper)

    return decorate
