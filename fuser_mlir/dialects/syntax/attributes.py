"""These attributes wrap one plain Python value. All the dialects use them as op parameters."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from fuser_mlir.dialects.syntax.expression_parser import (
    condition_text,
    parse_condition,
    parse_expr,
    parse_int,
    parse_list,
    parse_word,
)
from fuser_mlir.dialects.syntax.plain_meta import PlainMeta
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.tables.dtypes import Number
from fuser_mlir.errors import IndexSite, Location

T = TypeVar("T")


def list_text(items: Iterable[object]) -> str:
    return "[" + ", ".join(map(str, items)) + "]"


class Payload(Data[T], Generic[T], metaclass=PlainMeta):
    """A payload has a bare spelling, which an op's custom syntax uses without `#name<>`."""

    @classmethod
    @abstractmethod
    def parse_bare(cls, parser: AttrParser) -> T: ...

    def text(self) -> str:
        return list_text(self.data) if isinstance(self.data, tuple) else str(self.data)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with parser.in_angle_brackets():
            return cls.parse_bare(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text()}>")


@irdl_attr_definition
class Int(Payload[int]):
    name = "fuser.int"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> int:
        return parse_int(parser)


@irdl_attr_definition
class Ints(Payload[tuple[int, ...]]):
    name = "fuser.ints"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[int, ...]:
        return parse_list(parser, parse_int)


@irdl_attr_definition
class Word(Payload[str]):
    name = "fuser.word"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> str:
        return parse_word(parser)


@irdl_attr_definition
class Words(Payload[tuple[str, ...]]):
    name = "fuser.words"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[str, ...]:
        return parse_list(parser, parse_word)


@irdl_attr_definition
class Index(Payload[Expr]):
    name = "fuser.index"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Expr:
        return parse_expr(parser)


@irdl_attr_definition
class Indices(Payload[tuple[Expr, ...]]):
    name = "fuser.indices"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Expr, ...]:
        return parse_list(parser, parse_expr)


@irdl_attr_definition
class Conditions(Payload[tuple[Condition, ...]]):
    """Holds conditions that must all be true."""

    name = "fuser.conditions"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Condition, ...]:
        return parse_list(parser, parse_condition)

    def text(self) -> str:
        return list_text(map(condition_text, self.data))

    def print_parameter(self, printer: Printer) -> None:
        """In an attribute that it does not know, MLIR needs angle brackets to come in pairs."""
        text = self.text().replace(">=", "ge").replace("<", "lt")
        printer.print_string(f"<{text}>")


@irdl_attr_definition
class Bindings(Payload[tuple[tuple[str, Expr], ...]]):
    """Binds names to symbolic integers, as in `[name = value, ...]`."""

    name = "fuser.bindings"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[tuple[str, Expr], ...]:
        def binding(parser: AttrParser) -> tuple[str, Expr]:
            name = parse_word(parser)
            parser.parse_punctuation("=")
            return name, parse_expr(parser)

        return parse_list(parser, binding)

    def text(self) -> str:
        return list_text(f"{name} = {value}" for name, value in self.data)


Setting = int | bool | tuple[int, ...]


@irdl_attr_definition
class Choice(Payload[tuple[str, tuple[tuple[str, Setting], ...]]]):
    """Names a scheduler and its parameters: `window, tile = [1, 4], threads = 128`."""

    name = "fuser.choice"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[str, tuple[tuple[str, Setting], ...]]:
        scheduler, settings = parse_word(parser), list[tuple[str, Setting]]()
        while parser.parse_optional_punctuation(","):
            name = parse_word(parser)
            parser.parse_punctuation("=")
            settings.append((name, cls._parse_setting(parser)))
        return scheduler, tuple(settings)

    @staticmethod
    def _parse_setting(parser: AttrParser) -> Setting:
        if (flag := parser.parse_optional_boolean()) is not None:
            return flag
        if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
            return number
        numbers = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parse_int(parser)
        )
        if numbers is None:
            parser.raise_error("expected an integer, a list of integers, true or false")
        return tuple(numbers)

    @staticmethod
    def spell(value: Setting) -> str:
        return list_text(value) if isinstance(value, tuple) else str(value).lower()

    def text(self) -> str:
        scheduler, settings = self.data
        return scheduler + "".join(f", {name} = {self.spell(value)}" for name, value in settings)


@irdl_attr_definition
class MeshAttr(Payload[Mesh]):
    """Holds device numbers in nested lists: `[[0, 1], [2, 3]]`."""

    name = "fuser.mesh"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Mesh:
        def entry(parser: AttrParser) -> Any:
            device = parser.parse_optional_integer(allow_boolean=False)
            return list(parse_list(parser, entry)) if device is None else device

        return Mesh.of(list(parse_list(parser, entry)))


@irdl_attr_definition
class Literal(Payload[str]):
    """Holds a number as its spelling, so that 1 and 1.0, or 0.0 and -0.0, stay apart.

    A complex number is the pair `(1.0, 2.0)`.
    """

    name = "fuser.literal"

    @staticmethod
    def spell(value: Number) -> str:
        if isinstance(value, complex):
            return f"({Literal.spell(value.real)}, {Literal.spell(value.imag)})"
        if not isinstance(value, float) or not math.isfinite(value):
            return str(value).lower()
        mantissa, mark, exponent = repr(value).partition("e")
        return (mantissa if "." in mantissa else mantissa + ".0") + mark + exponent

    @property
    def value(self) -> Number:
        if self.data.startswith("("):
            return complex(*map(float, self.data[1:-1].split(",")))
        if self.data in ("true", "false"):
            return self.data == "true"
        return int(self.data) if self.data.lstrip("-").isdigit() else float(self.data)

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> str:
        if (flag := parser.parse_optional_boolean()) is not None:
            return cls.spell(flag)
        if not parser.parse_optional_punctuation("("):
            return cls.spell(cls._parse_real(parser))
        real = cls._parse_real(parser)
        parser.parse_punctuation(",")
        imaginary = cls._parse_real(parser)
        parser.parse_punctuation(")")
        return cls.spell(complex(real, imaginary))

    @staticmethod
    def _parse_real(parser: AttrParser) -> float:
        negative = parser.parse_optional_punctuation("-") is not None
        special = parser.parse_optional_keyword_in(("inf", "nan"))
        value = float(special) if special else parser.parse_number()
        return -value if negative else value


@irdl_attr_definition
class Site(Payload[IndexSite]):
    """A site says whom to blame for a bad index: `"embedding" at "model.py":12:1`, or the name."""

    name = "fuser.site"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> IndexSite:
        op = _parse_string(parser)
        if not parser.parse_optional_keyword("at"):
            return IndexSite(op)
        file = _parse_string(parser)
        parser.parse_punctuation(":")
        line = parse_int(parser)
        parser.parse_punctuation(":")
        return IndexSite(op, Location(file, line, parse_int(parser)))

    def text(self) -> str:
        op, place = self.data
        suffix = f" at {StringAttr(place.file)}:{place.line}:{place.column}" if place else ""
        return f"{StringAttr(op)}{suffix}"


def _parse_string(parser: AttrParser) -> str:
    """xDSL prints what is not ASCII as escaped bytes, and then reads the literal as bytes."""
    if (escaped := parser.parse_optional_bytes_literal()) is not None:
        return escaped.decode(errors="replace")
    return parser.parse_str_literal()


PAYLOADS = [
    Int,
    Ints,
    Word,
    Words,
    Index,
    Indices,
    Conditions,
    Bindings,
    Choice,
    MeshAttr,
    Literal,
    Site,
]
