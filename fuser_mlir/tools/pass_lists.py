"""Reads the argument of `fuser-opt --pass`."""

import dataclasses
import re
from difflib import get_close_matches

from xdsl.passes import ModulePass
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import PASSES

KNOWN_PASSES: dict[str, type[ModulePass]] = PASSES | {
    each.name: each
    for each in (CanonicalizePass, CommonSubexpressionElimination, DeadCodeElimination)
}


def parse_pipeline(text: str) -> list[ModulePass]:
    """Parses the argument of `--pass-pipeline`, which wraps a list in `builtin.module(...)`."""
    if not (found := re.fullmatch(r"\s*builtin\.module\((.*)\)\s*", text, re.DOTALL)):
        raise FuserError(f"malformed pipeline {text!r}: expected builtin.module(name,name,...)")
    return parse_passes(found[1]) if found[1].strip() else []


def parse_passes(text: str) -> list[ModulePass]:
    """Parses a list of the form `name,name{option=value option=value},...`."""
    item = r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*"
    if not re.fullmatch(f"{item}(,{item})*", text):
        raise FuserError(f"malformed pass list {text!r}: expected name,name{{option=value}},...")
    return [_make_pass(name, options) for name, options in re.findall(item, text)]


def _make_pass(name: str, options: str) -> ModulePass:
    if name not in KNOWN_PASSES:
        hints = [f"did you mean {each}? " for each in get_close_matches(name, KNOWN_PASSES, 1)]
        raise FuserError(
            f"unknown pass {name!r}: {''.join(hints)}fuser-opt --help lists the passes"
        )
    defaults = {field.name: field.default for field in dataclasses.fields(KNOWN_PASSES[name])}
    values: dict[str, object] = {}
    for option in re.sub(r",\s+", ",", options).split():
        key, _, value = option.partition("=")
        if key not in defaults:
            raise FuserError(
                f"{name} has no option {key!r}: it takes {', '.join(defaults) or 'none'}"
            )
        values[key] = _option_value(value, defaults[key], f"the option {key} of {name}")
    return KNOWN_PASSES[name](**values)


def _option_value(text: str, default: object, subject: str) -> object:
    """Parses an option's value, which has the type of its default."""
    if isinstance(default, bool):
        if text not in ("true", "false"):
            raise FuserError(f"{subject} is true or false, not {text!r}")
        return text == "true"
    if isinstance(default, int):
        if not re.fullmatch("[0-9]{1,9}", text):
            raise FuserError(f"{subject} is a whole number, not {text!r}")
        return int(text)
    return text.strip('"')
