"""Parses symbolic integers and conditions, as `Expr` and `Condition` print them."""

from collections.abc import Callable
from typing import TypeVar

from xdsl.parser import AttrParser

from fuser_mlir.domain.limits import MAX_FACTORS
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal, less
from fuser_mlir.domain.symbolic.expr import OPERATIONS, Expr, ceildiv, expr, symbol

T = TypeVar("T")

_INFIX = {"floordiv": OPERATIONS["floordiv"], "mod": OPERATIONS["mod"], "ceildiv": ceildiv}


def parse_list(parser: AttrParser, element: Callable[[AttrParser], T]) -> tuple[T, ...]:
    return tuple(
        parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: element(parser))
    )


def parse_int(parser: AttrParser) -> int:
    return parser.parse_integer(allow_boolean=False)


def parse_word(parser: AttrParser) -> str:
    return parser.parse_identifier()


def parse_expr(parser: AttrParser) -> Expr:
    terms = [_parse_product(parser)]
    while True:
        if parser.parse_optional_punctuation("+"):
            terms.append(_parse_product(parser))
        elif parser.parse_optional_punctuation("-"):
            terms.append(-_parse_product(parser))
        else:
            return _sum_in_halves(terms)


def parse_condition(parser: AttrParser) -> Condition:
    left = parse_expr(parser)
    if parser.parse_optional_punctuation("<") or parser.parse_optional_keyword("lt"):
        return less(left, parse_expr(parser))
    if parser.parse_optional_punctuation(">"):
        parser.parse_punctuation("=")
        return at_most(parse_expr(parser), left)
    if parser.parse_optional_keyword("ge"):
        return at_most(parse_expr(parser), left)
    if parser.parse_optional_keyword("ne"):
        return equal(left, parse_expr(parser)).negated()
    for _ in range(2):
        parser.parse_punctuation("=", " in a comparison, which is one of <, >=, == and ne")
    return equal(left, parse_expr(parser))


def condition_text(condition: Condition) -> str:
    return str(condition).replace("!=", "ne")  # MLIR's lexer has no lone `!`


def _sum_in_halves(terms: list[Expr]) -> Expr:
    """One term after another would copy the sum each time."""
    half = len(terms) // 2
    return _sum_in_halves(terms[:half]) + _sum_in_halves(terms[half:]) if half else terms[0]


def _parse_product(parser: AttrParser) -> Expr:
    value, factors = _parse_factor(parser), 0
    while True:
        factors += 1
        if max([factors, *(len(monomial) for monomial, _ in value.terms)]) > MAX_FACTORS:
            parser.raise_error(f"the limit is {MAX_FACTORS} factors in a product")
        if parser.parse_optional_punctuation("*"):
            value *= _parse_factor(parser)
        elif keyword := parser.parse_optional_keyword_in(_INFIX):
            start = parser.pos
            divisor = _parse_factor(parser)
            if divisor.constant is not None and divisor.constant < 1:
                parser.raise_error("a divisor must be positive", start)
            value = _INFIX[keyword](value, divisor)
        else:
            return value


def _parse_factor(parser: AttrParser) -> Expr:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if parser.parse_optional_punctuation("("):
        value = parse_expr(parser)
        parser.parse_punctuation(")")
        return value
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return expr(number)
    name = parser.expect(parser.parse_optional_identifier, "expected an integer or a size's name")
    if name not in ("min", "max", "xor"):
        return symbol(name)
    with parser.in_parens():
        left = parse_expr(parser)
        parser.parse_punctuation(",")
        return OPERATIONS[name](left, parse_expr(parser))
