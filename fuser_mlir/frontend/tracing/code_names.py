"""Finds the names that a function's bytecode reads."""

import dis
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
EVERY_ATTRIBUTE = "__dict__"

_LOOKAHEAD = 64
_SHUFFLES = ("COPY", "SWAP", "EXTENDED_ARG")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")


class BytecodeNames(NamedTuple):
    globals: dict[str, None]
    cells: dict[str, None]
    modules: dict[str, None]
    attributes: dict[str, None]
    """These include the string constants that could be passed to `getattr`."""
    codes: dict[CodeType, None]
    """This has the code itself, and that of the functions that it defines."""


@lru_cache(maxsize=4096)
def names_read_by(code: CodeType, ignored: tuple[str, ...] = ()) -> BytecodeNames:
    """Returns the names that some code reads, with those of the functions that it defines.

    A load does not count if one of the `ignored` attributes is all that is taken from it.
    """
    names = BytecodeNames({}, {}, {}, {}, {code: None})
    instructions = [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname not in _SHUFFLES
    ]
    for position, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            names.modules.update(
                dict.fromkeys([instruction.argval, instruction.argval.partition(".")[0]])
            )
        elif _only_adds_to_it(instructions[position + 1 : position + _LOOKAHEAD]):
            continue
        elif any(
            s.opname == "LOAD_ATTR" and s.argval in ignored
            for s in instructions[position + 1 : position + 2]
        ):
            continue
        elif instruction.opname in _ATTRIBUTE_LOADS:
            names.attributes[instruction.argval] = None
            if instruction.argval == "attrgetter":
                names.attributes[EVERY_ATTRIBUTE] = None
        elif instruction.opname.startswith("LOAD") and instruction.opcode in dis.hasname:
            names.globals[instruction.argval] = None
            if instruction.argval == "vars" or (
                instruction.argval == "getattr" and _computes_name(instructions[position:])
            ):
                names.attributes[EVERY_ATTRIBUTE] = None
        elif instruction.opname.startswith("LOAD") and instruction.opname.endswith("DEREF"):
            names.cells[instruction.argval] = None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for outer, inner in zip(names, names_read_by(constant, ignored), strict=True):
                outer.update(inner)  # pyright: ignore
        for word in constant if isinstance(constant, tuple) else [constant]:
            if isinstance(word, str) and word.isidentifier():
                names.attributes[word] = None
    return names


def _computes_name(call: Sequence[dis.Instruction]) -> bool:
    """Returns whether a `getattr` is anything but `getattr(a.b, "name", ...)`."""
    name = next((step for step in call[2:] if step.opname not in _ATTRIBUTE_LOADS), call[0])
    after = call[call.index(name) + 1 :]
    is_whole = bool(after) and after[0].opname in ("PRECALL", "CALL", *_CONSTANT_LOADS)
    return not (name.opname == "LOAD_CONST" and is_whole)


def _only_adds_to_it(following: Sequence[dis.Instruction]) -> bool:
    """Recognizes the load in `log.append(...)`, `count += 1` or `counts["calls"] += 1`."""
    if following and following[0].opname in _ATTRIBUTE_LOADS:
        return following[0].argval == "append" and _result_is_dropped(following)
    words = [
        "constant" if step.opname in _CONSTANT_LOADS else step.argrepr or step.opname
        for step in following[:4]
    ]
    if words[:2] in (["constant", "BINARY_SUBSCR"], ["constant", "[]"]):
        del words[:2]
    return words[:2] == ["constant", "+="]


def _result_is_dropped(call: Sequence[dis.Instruction]) -> bool:
    """Returns whether the first method loaded is called as a statement, or before an `or`."""
    depth = 0
    for step, after in pairwise(call):
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if step.opname == "CALL" and depth <= 0:
            return after.opname in ("POP_TOP", "TO_BOOL") or "IF_TRUE" in after.opname
    return False
