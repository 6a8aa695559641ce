"""Defines the one custom syntax that all our ops share.

    %result = dialect.op [lead] %a, %b keyword value ... [{regions}] [: types]

Each property prints as its name and its bare value, in the order of declaration. A unit property
prints as its name alone. Operand types are not repeated.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import IRDLOperation, OptionalDef
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from fuser_mlir.dialects.syntax.attributes import Payload
from fuser_mlir.dialects.syntax.plain_meta import PlainMeta


class Parameter(NamedTuple):
    kind: type[Any]
    optional: bool


@cache
def parameters(op_type: type[KeywordOp]) -> dict[str, Parameter]:
    definitions = op_type.get_irdl_definition().properties
    return {
        name: Parameter(next(iter(d.constr.get_bases() or ())), isinstance(d, OptionalDef))
        for name, d in definitions.items()
    }


class KeywordOp(IRDLOperation, metaclass=PlainMeta):
    LEAD: ClassVar[str | None] = None
    """This property prints before the operands, without its name."""
    TRAILER: ClassVar[str | None] = None
    """This property prints after the result types, as `name<value>`."""

    __hash__ = object.__hash__  # xDSL's is by identity too, but runs Python code

    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        regions: Sequence[Block] = (),
        **values: object,
    ) -> Self:
        """Builds the op from the plain values of its properties."""
        op = cls.create(
            operands=operands, result_types=result_types, regions=[Region(b) for b in regions]
        )
        op.update(**values)
        return op

    def update(self, **values: object) -> None:
        """Sets properties from plain values. An optional one goes if given `None` or `False`."""
        for name, value in values.items():
            kind = parameters(type(self))[name].kind
            if value is None or value is False:
                self.properties.pop(name, None)
            else:
                self.properties[name] = UnitAttr() if kind is UnitAttr else kind(value)

    def print(self, printer: Printer) -> None:
        def spelled(name: str) -> str:
            value = self.properties[name]
            return value.text() if isinstance(value, Payload) else str(value)

        if self.LEAD:
            printer.print_string(" " + spelled(self.LEAD))
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)
        for name, (kind, _) in parameters(type(self)).items():
            if name in self.properties and name not in (self.LEAD, self.TRAILER):
                printer.print_string(f" {name}" + ("" if kind is UnitAttr else f" {spelled(name)}"))
        for position, region in enumerate(self.regions):
            if not position or region.block.first_op:
                printer.print_string(" else " if position else " ")
                printer.print_region(region, print_empty_block=False)
        self.print_result_types(printer)
        if self.TRAILER in self.properties:
            printer.print_string(f" {self.TRAILER}<{spelled(self.TRAILER)}>")
        printer.print_op_attributes(self.attributes, print_keyword=True)

    def print_result_types(self, printer: Printer) -> None:
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        known = parameters(cls)

        def value(name: str) -> Attribute:
            kind = known[name].kind
            if kind is SymbolRefAttr:
                return SymbolRefAttr(parser.parse_symbol_name())
            return UnitAttr() if kind is UnitAttr else kind(kind.parse_bare(parser))

        properties = {cls.LEAD: value(cls.LEAD)} if cls.LEAD else {}
        operands = cls._parse_operands(parser)
        for name, (_, optional) in known.items():
            if name not in (cls.LEAD, cls.TRAILER):
                if parser.parse_optional_keyword(name):
                    properties[name] = value(name)
                elif not optional:
                    parser.raise_error(f"{cls.name} expects `{name}` here")
        regions = [
            parser.parse_region() if not i or parser.parse_optional_keyword("else") else Region()
            for i in range(len(cls.get_irdl_definition().regions))
        ]
        for region in regions:
            if not region.blocks:
                region.add_block(Block())
        types = cls.parse_result_types(parser, operands)
        if cls.TRAILER and parser.parse_optional_keyword(cls.TRAILER):
            with parser.in_angle_brackets():
                properties[cls.TRAILER] = value(cls.TRAILER)
        extra = parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            operands=operands,
            result_types=types,
            properties=properties,
            attributes=extra.data if extra else {},
            regions=regions,
        )

    @classmethod
    def parse_result_types(cls, parser: Parser, operands: Sequence[SSAValue]) -> list[Attribute]:
        if not parser.parse_optional_punctuation(":"):
            return []
        return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)

    @classmethod
    def _parse_operands(cls, parser: Parser) -> list[SSAValue]:
        if not cls.get_irdl_definition().operands:
            return []
        operands = parser.parse_optional_undelimited_comma_separated_list(
            parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
        )
        return [_defined_value(parser, operand) for operand in operands or ()]


def _defined_value(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """With no type written beside it, an operand cannot refer forward."""
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        number = f"#{operand.index}" if operand.index else ""
        parser.raise_error(f"%{operand.operand_name}{number} is not defined yet", operand.span)
    return values[operand.index]
