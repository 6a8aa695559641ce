"""Computes a digest of what IR means, which is the same in every process."""

import hashlib

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fuser_mlir.dialects.syntax.attributes import Payload


def fingerprint(root: Operation) -> str:
    """Hashes an op, without locations or the names of values, `root` and public functions."""
    numbers: dict[SSAValue, int] = {}
    texts: dict[int, str] = {}
    parts: list[object] = []

    def text(attribute: Attribute) -> str:
        """Attributes are told apart by their text, because to Python 0.0 == -0.0 and 1 == True."""
        if id(attribute) not in texts:
            is_ours = isinstance(attribute, Payload)
            texts[id(attribute)] = attribute.text() if is_ours else str(attribute)
        return texts[id(attribute)]

    def define(values: tuple[SSAValue, ...]) -> list[str]:
        for value in values:
            numbers[value] = len(numbers)
        return [text(value.type) for value in values]

    def visit_op(op: Operation) -> None:
        is_anonymous = op is root or (isinstance(op, FuncOp) and op.sym_visibility is None)
        named = [
            (name, attribute.name, text(attribute))
            for name, attribute in (*sorted(op.properties.items()), *sorted(op.attributes.items()))
            if not (is_anonymous and name == "sym_name")
        ]
        operands = [numbers[operand] for operand in op.operands]
        blocks = [len(region.blocks) for region in op.regions]
        parts.append((op.name, operands, named, define(op.results), blocks))
        for region in op.regions:
            for block in region.blocks:
                visit_block(block)

    def visit_block(block: Block) -> None:
        parts.append(define(block.args))
        for op in block.ops:
            visit_op(op)
        parts.append("end")

    visit_op(root)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
