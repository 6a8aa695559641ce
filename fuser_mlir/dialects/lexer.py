"""Adapts xDSL's lexer, so that time and memory grow in proportion to the text."""

import re

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from fuser_mlir.domain.limits import MAX_FILE_BYTES

_HUGE_INTEGER_TYPE = re.compile(r"[su]?i[1-9][0-9]{4,}")


class Lexer(MLIRLexer):
    """It also measures the text as it would be with each alias written out."""

    # xDSL's patterns, made possessive. The originals keep a way back for each character of white
    # space, and try every way of dividing a string that is never closed.
    _whitespace_regex = re.compile(r"(?://[^\n]*+|\s++)*+", re.ASCII)
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def __init__(self, text: Input[str]) -> None:
        super().__init__(text)
        self.alias_lengths: dict[str, int] = {}
        self.length = 0
        """This is the length of the tokens so far."""

    def lex(self) -> MLIRToken:
        token = super().lex()
        self.length += self.length_of(token)
        if self.length > MAX_FILE_BYTES:
            limit = f"{MAX_FILE_BYTES >> 20} MiB"
            raise ParseError(token.span, f"with its aliases written out, the limit is {limit}")
        if token.kind is MLIRTokenKind.BARE_IDENT and _HUGE_INTEGER_TYPE.fullmatch(token.text):
            raise ParseError(token.span, "an integer type has at most 9999 bits")
        return token

    def length_of(self, token: MLIRToken) -> int:
        return self.alias_lengths.get(token.text) or len(token.text)
