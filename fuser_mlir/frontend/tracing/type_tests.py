"""Finds the tests of a tensor's `dtype` that would silently be false.

A `DataType` equals torch's or NumPy's spelling of the same type. It cannot also be that object, or
have the hashes of them all, so `is` and lookups in sets and dicts never match.
"""

import dis
from functools import lru_cache
from types import CodeType, FrameType, ModuleType

from fuser_mlir.errors import FuserError, Location
from fuser_mlir.frontend.data_type import library_type_name

_CONTAINS = dis.opmap["CONTAINS_OP"]


def mismatch(location: Location) -> FuserError:
    return FuserError(
        "a tensor's dtype is a DataType, which matches a library's type with == or in a tuple, "
        "but not with `is` or as the key of a set or a dict",
        location,
    )


def location_of(frame: FrameType) -> Location:
    return Location(frame.f_code.co_filename, frame.f_lineno, 1)


def is_membership_test(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == _CONTAINS


def is_identity_test(frame: FrameType) -> bool:
    """Returns whether the `dtype` being loaded is followed by `is torch.float32` or such."""
    if not (names := _identity_tests(frame.f_code).get(frame.f_lasti)):
        return False
    value = {**frame.f_globals, **frame.f_locals}.get(names[0])
    for name in names[1:]:
        value = vars(value).get(name) if isinstance(value, ModuleType) else None
    return library_type_name(value) is not None


@lru_cache(maxsize=1024)
def _identity_tests(code: CodeType) -> dict[int, list[str]]:
    """Maps the offset of the load in each `.dtype is a.b.c` to the names after `is`."""
    tests: dict[int, list[str]] = {}
    offset, names = None, []
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_ATTR" and step.argval == "dtype":
            offset, names = step.offset, []
        elif step.opname.startswith("LOAD") and isinstance(step.argval, str):
            names.append(step.argval)
        else:
            if step.opname == "IS_OP" and offset is not None:
                tests[offset] = names
            offset, names = None, []
    return tests
