"""Reads a kernel's use of registers and local memory out of its binary, which is an ELF file.

NVRTC's log has the same figures, but is empty when the driver's cache supplies the binary.
"""

import struct
from collections.abc import Iterator

_INFO_SECTION = 0x70000000
_SIZED = 4
"""An attribute of this format has data after its header."""
_STACK_BYTES, _REGISTERS = 0x12, 0x2F


def registers(cubin: bytes) -> int:
    return max(_values(cubin, _REGISTERS))


def stack_bytes(cubin: bytes) -> int:
    """Returns the stack bytes of a thread: spills, arrays indexed at run time, and calls."""
    return max(_values(cubin, _STACK_BYTES))


def _values(cubin: bytes, wanted: int) -> Iterator[int]:
    """Returns the attribute's value for each function that has it."""
    table, entry_bytes, entries = struct.unpack_from("<Q10xHH", cubin, 0x28)
    for entry in range(table, table + entries * entry_bytes, entry_bytes):
        kind, offset, length = struct.unpack_from("<4xI16xQQ", cubin, entry)
        end = offset + length
        while kind == _INFO_SECTION and offset < end:
            form, attribute, size = struct.unpack_from("<BBH", cubin, offset)
            if form == _SIZED and attribute == wanted:
                yield struct.unpack_from("<8xI", cubin, offset)[0]  # after the header and a symbol
            offset += 4 + size * (form == _SIZED)
