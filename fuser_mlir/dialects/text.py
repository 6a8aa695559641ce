"""Modules to and from text."""

import re
from bisect import bisect
from io import StringIO
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, builtin, complex, func, gpu, math, memref, scf, vector
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span

from fuser_mlir.dialects.fuser import Fuser
from fuser_mlir.dialects.host import Host
from fuser_mlir.dialects.locations import set_location
from fuser_mlir.dialects.loop import Loop
from fuser_mlir.dialects.nv import NV
from fuser_mlir.dialects.sched import Sched
from fuser_mlir.domain.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_OPS
from fuser_mlir.errors import FuserError, Location

OWN_DIALECTS = (Fuser, Sched, Host, Loop, NV)
_UPSTREAM = (
    builtin.Builtin,
    func.Func,
    arith.Arith,
    math.Math,
    complex.Complex,
    scf.Scf,
    memref.MemRef,
    vector.Vector,
    gpu.GPU,
)
_LANDMARK = re.compile(
    r"""//.*|(?P<op>=\s*"?fuser\.[\w.]*"?)|"(?:\\.|[^"\\\n])*"?|(?P<open>[({[])|(?P<close>[)}\]])"""
)


def make_context() -> Context:
    context = Context()
    for dialect in (*_UPSTREAM, *OWN_DIALECTS):
        context.load_dialect(dialect)
    return context


def parse_module(text: str, file: str = "<string>") -> builtin.ModuleOp:
    """Parses, without verifying. Each op gets its place in the text as its location."""
    _check_limits(text, file)
    parser = None
    try:
        parser = _LocatingParser(make_context(), text.removeprefix("\ufeff"), file)
        if parser.is_at_end:
            parser.raise_error("there is no IR here: expected a func.func or a module")
        return parser.parse_module()
    except ParseError as error:
        raise FuserError(error.msg, _place(error.span, file)) from None
    except RecursionError:
        raise FuserError("the nesting is too deep", parser and parser.place) from None
    except Exception as error:  # xDSL's attribute and op constructors raise what they like
        problem = str(error).strip().partition("\n")[0] or "malformed input"
        raise FuserError(problem, parser and parser.place) from None


def print_module(module: Operation) -> str:
    stream = StringIO()
    Printer(stream).print_op(module)
    return stream.getvalue() + "\n"


def _check_limits(text: str, file: str) -> None:
    """A scan that is far quicker than the parser, so that a refusal comes at once."""
    if len(text) > MAX_FILE_BYTES:
        raise FuserError(f"{file} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    depth = ops = 0
    for found in _LANDMARK.finditer(text):
        depth += (found.lastgroup == "open") - (found.lastgroup == "close")
        ops += found.lastgroup == "op"
        if depth > MAX_NESTING or ops > MAX_OPS:
            limit = f"{MAX_OPS} tensor ops" if ops > MAX_OPS else f"{MAX_NESTING} levels of nesting"
            raise FuserError(f"the limit is {limit}", _Lines(text, file).locate(found.start()))


class _Lines:
    """Finds places by bisection. xDSL counts the lines anew for each, which is quadratic."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]

    def locate(self, offset: int) -> Location:
        line = bisect(self._starts, offset)
        return Location(self._file, line, offset - self._starts[line - 1] + 1)


class _LocatingParser(Parser):
    def __init__(self, context: Context, text: str, file: str) -> None:
        self._lines = _Lines(text, file)
        super().__init__(context, text, file)

    @property
    def place(self) -> Location:
        return self._lines.locate(self._current_token.span.start)

    @property
    def is_at_end(self) -> bool:
        return not self._current_token.text

    def parse_operation(self) -> Operation:
        place = self.place
        op = super().parse_operation()
        if isinstance(op.location, builtin.UnknownLoc):
            set_location(op, place)
        return op


def _place(span: Span[Any], file: str) -> Location:
    location = span.get_location()
    return Location(file, location.line, location.col)
