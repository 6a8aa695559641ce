"""Parses and prints modules."""

import re
import unicodedata
from io import StringIO
from math import prod
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith, builtin, complex, func, gpu, math, memref, scf, vector
from xdsl.ir import Operation
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input

from fuser_mlir.dialects.fuser import Fuser
from fuser_mlir.dialects.host import Host
from fuser_mlir.dialects.lexer import Lexer
from fuser_mlir.dialects.locations import location_of, set_location
from fuser_mlir.dialects.loop import Loop
from fuser_mlir.dialects.nv import NV
from fuser_mlir.dialects.sched import Sched
from fuser_mlir.domain.limits import MAX_DENSE_ELEMENTS, MAX_FILE_BYTES, MAX_NESTING, MAX_OPS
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
    r"""//.*|(?P<op>=\s*+"?fuser\.[\w.]*"?)|"(?:\\.|[^"\\\n])*+"?"""
    r"""|(?P<open>[({[])|(?P<close>[)}\]])|(?P<foreign>[^\t\n\r -~])"""
)


def make_context() -> Context:
    context = Context()
    for dialect in (*_UPSTREAM, *OWN_DIALECTS):
        context.load_dialect(dialect)
    return context


def parse_module(text: str, file: str = "<string>") -> builtin.ModuleOp:
    """Parses, without verifying. Each op gets its place in the text as its location."""
    text = text.removeprefix("\ufeff")
    _lay_outs(text, file)
    parser = None
    try:
        parser = _LocatingParser(make_context(), text, file)
        if parser.is_at_end:
            parser.raise_error("there is no IR here: expected a func.func or a module")
        return _single(parser.parse_module())
    except FuserError as error:
        error.location = error.location or (parser and parser.place)
        raise
    except ParseError as error:
        raise _syntax_error(text, file, error) from None
    except RecursionError:
        raise FuserError("the nesting is too deep", parser and parser.place) from None
    except Exception as error:  # xDSL's attribute and op constructors raise what they like
        problem = str(error).strip().partition("\n")[0] or "malformed input"
        raise FuserError(problem, parser and parser.place) from None


def print_module(module: Operation, generic: bool = False, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


def _lay_outs(text: str, file: str) -> None:
    """Scans far more quickly than the parser, so that a refusal comes at once."""
    if len(text) > MAX_FILE_BYTES:
        raise FuserError(f"{file} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    depth = ops = 0
    for found in _LANDMARK.finditer(text):
        depth += (found.lastgroup == "open") - (found.lastgroup == "close")
        ops += found.lastgroup == "op"
        if depth > MAX_NESTING or ops > MAX_OPS:
            limit = f"{MAX_OPS} tensor ops" if ops > MAX_OPS else f"{MAX_NESTING} levels of nesting"
            raise FuserError(f"the limit is {limit}", _Lines(text, file).locate(found.start()))


def _single(module: builtin.ModuleOp) -> builtin.ModuleOp:
    """xDSL wraps whatever a file holds in a module, which gets the place of its first op."""
    inner = [op for op in module.ops if isinstance(op, builtin.ModuleOp)]
    if inner and not any(isinstance(op, func.FuncOp) for op in module.ops):
        raise FuserError(
            "a file holds one module, with none inside or beside it: to process several, put "
            "`// -----` between them and use fuser-opt --split-input-file",
            location_of(inner[-1]),
        )
    if isinstance(module.location, builtin.UnknownLoc) and module.ops.first is not None:
        module.location = module.ops.first.location
    return module


def _syntax_error(text: str, file: str, error: ParseError) -> FuserError:
    """Blames the line's first character that is not ASCII, if it has one. Many are invisible."""
    offset, problem = error.span.start, error.msg
    start, end = text.rfind("\n", 0, offset) + 1, text.find("\n", offset)
    landmarks = _LANDMARK.finditer(text, start, len(text) if end < 0 else end)
    if found := next((landmark for landmark in landmarks if landmark.lastgroup == "foreign"), None):
        name = unicodedata.name(found[0], "a control character").lower()
        offset = found.start()
        problem = (
            f"only comments and strings may hold {found[0]!r} ({name}): "
            "names and white space are ASCII"
        )
    return FuserError(problem, _Lines(text, file).locate(offset))


class _Lines:
    """Counts lines on from the previous place. xDSL starts anew for each, which is quadratic."""

    def __init__(self, text: str, file: str) -> None:
        self._text, self._file = text, file
        self._offset, self._line, self._line_start = 0, 1, 0

    def locate(self, offset: int) -> Location:
        if offset < self._offset:
            self._offset, self._line, self._line_start = 0, 1, 0
        if breaks := self._text.count("\n", self._offset, offset):
            self._line += breaks
            self._line_start = self._text.rfind("\n", 0, offset) + 1
        self._offset = offset
        return Location(self._file, self._line, offset - self._line_start + 1)


class _LocatingParser(Parser):
    """This parser locates each op, and refuses the short texts that stand for huge attributes."""

    def __init__(self, context: Context, text: str, file: str) -> None:
        super().__init__(context, "", file)
        self._lines, self._lexer = _Lines(text, file), Lexer(Input(text, file))
        self._parser_state = ParserState(self._lexer)
        self._dense_elements = 0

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

    def _parse_alias_def(self) -> None:
        name, start = self._current_token.text, self._lexer.length
        super()._parse_alias_def()
        end = self._lexer.length - self._lexer.length_of(self._current_token)
        self._lexer.alias_lengths[name] = end - start

    def _parse_dense_literal_type(self) -> Any:
        start, literal_type = self.pos, super()._parse_dense_literal_type()
        self._dense_elements += prod(literal_type.get_shape())
        if self._dense_elements > MAX_DENSE_ELEMENTS:
            self.raise_error(
                f"the limit is {MAX_DENSE_ELEMENTS} elements of dense constants", start
            )
        return literal_type
