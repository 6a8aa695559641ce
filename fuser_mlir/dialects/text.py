"""Modules to and from text."""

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


def make_context() -> Context:
    context = Context()
    for dialect in (*_UPSTREAM, *OWN_DIALECTS):
        context.load_dialect(dialect)
    return context


def parse_module(text: str, file: str = "<string>") -> builtin.ModuleOp:
    """Parses, without verifying. Each op gets its place in the text as its location."""
    parser = None
    try:
        parser = _LocatingParser(make_context(), text.removeprefix("\ufeff"), file)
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


class _LocatingParser(Parser):
    @property
    def place(self) -> Location:
        return _place(self._current_token.span, self.lexer.input.name)

    def parse_operation(self) -> Operation:
        place = self.place
        op = super().parse_operation()
        if isinstance(op.location, builtin.UnknownLoc):
            set_location(op, place)
        return op


def _place(span: Span[Any], file: str) -> Location:
    location = span.get_location()
    return Location(file, location.line, location.col)
