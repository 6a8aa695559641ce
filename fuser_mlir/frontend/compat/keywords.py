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


def drops_original_shape(function: F) -> F:
    """`op(arg, original_shape, values)` is `op(arg, values)`."""

    @functools.wraps(function)
    def wrapper(*args: Any, original_shape: object = None, **kwargs: Any) -> Any:
        lists = [value for value in (*args, *kwargs.values()) if isinstance(value, list | tuple)]
        is_old = len(lists) == 2 and len(args) > 1
        return function(*(args[:1] + args[2:] if is_old else args), **kwargs)

    return cast(F, wrapper)
