"""Defines the source of random bits, which the builder turns into distributions."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, prop_def

from fuser_mlir.dialects.fuser.pointwise import FactoryOp
from fuser_mlir.dialects.fuser.types import type_of
from fuser_mlir.dialects.syntax.attributes import Int
from fuser_mlir.domain.tables.dtypes import DType

MAX_WORDS = 4


@irdl_op_definition
class RandomBitsOp(FactoryOp):
    """Draws 32 random bits for each element from the Philox stream of a seed and an offset.

    In row-major order the elements take `words` words each, of which this is number `word`. The
    elements are `i32`.

        random_bits %seed, %offset word 0 words 2
    """

    name = "fuser.random_bits"

    word = prop_def(Int)
    words = prop_def(Int)
    ARITY: ClassVar = 2

    def check_operands(self) -> None:
        if {(type_of(v).visible, type_of(v).dtype) for v in self.operands} != {((), DType.I64)}:
            raise self.error("the seed and the offset must be i64 of rank 0")
        if not 0 <= self.word.data < self.words.data <= MAX_WORDS:
            raise self.error(f"needs 0 <= word < words <= {MAX_WORDS}")

    def infer_dtype(self) -> DType:
        return DType.I32
