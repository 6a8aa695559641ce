"""Turns symbolic indices into `arith` ops, each once and as far out as it can go."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, reduce

from xdsl.dialects import arith, builtin
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import (
    Atom,
    Expr,
    Monomial,
    expr,
)
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.lowering.builder import Builder

INDEX = IndexType()
_PREDICATES = {
    relation: IntegerAttr(arith.CMPI_COMPARISON_OPERATIONS.index(name), 64)
    for relation, name in {"<": "slt", ">=": "sge", "==": "eq", "!=": "ne"}.items()
}
_PLAIN: dict[str, type[Operation]] = {
    "min": arith.MinSIOp,
    "max": arith.MaxSIOp,
    "xor": arith.XOrIOp,
}


@lru_cache(maxsize=1024)
def _index_attribute(value: int) -> Attribute:
    return IntegerAttr(value, INDEX)


class IndexMath:
    """Blocks are built inside out: an op joins its parent only once its regions are complete."""

    def __init__(self, facts: Facts, entry: Block, free_symbol: Callable[[str], SSAValue]) -> None:
        self._facts, self._free_symbol = facts, free_symbol
        self._blocks = [entry]
        self._known: list[dict[object, SSAValue]] = [{}]
        self._depth_of: dict[str, int] = {}
        self.computed: dict[Expr, None] = {}
        """This records every index that was computed, so that the index width can be proved."""

    @contextmanager
    def scope(self, block: Block) -> Iterator[None]:
        self._blocks.append(block)
        self._known.append({})
        yield
        self._blocks.pop()
        self._known.pop()

    def define(self, name: str, value: SSAValue) -> None:
        self._depth_of[name] = len(self._blocks) - 1
        self._known[-1][name] = value

    def value(self, index: Expr) -> SSAValue:
        return self._sum(self._facts.simplify(index))

    def test(self, conditions: Sequence[Condition]) -> SSAValue:
        tests = [self._compare(condition) for condition in conditions or [Condition(expr(0))]]
        builder = Builder(self._blocks[-1])
        return reduce(lambda a, b: builder.op(arith.AndIOp, a, b), tests)

    def _compare(self, condition: Condition) -> SSAValue:
        left, relation, right = condition._replace(
            value=self._facts.simplify(condition.value)
        ).sides()
        depth = self._depth(left.symbols | right.symbols)
        operands = self._sum(left), self._sum(right)
        return self._once(
            depth, arith.CmpiOp, *operands, result=builtin.i1, predicate=_PREDICATES[relation]
        )

    def _depth(self, symbols: Iterable[str]) -> int:
        return max((self._depth_of.get(name, 0) for name in symbols), default=0)

    def _once(
        self,
        depth: int,
        op: type[Operation],
        *operands: SSAValue,
        result: Attribute = INDEX,
        **properties: Attribute,
    ) -> SSAValue:
        key, known = (op, operands, *properties.values()), self._known[depth]
        if key not in known:
            known[key] = Builder(self._blocks[depth]).op(op, *operands, result=result, **properties)
        return known[key]

    def _constant(self, value: int) -> SSAValue:
        return self._once(0, arith.ConstantOp, value=_index_attribute(value))

    def _sum(self, index: Expr) -> SSAValue:
        """Outer terms come first, so that partial sums are shared by all that is inside."""
        self.computed[index] = None
        terms = [(self._depth(n for atom in m for n in atom.symbols), m, c) for m, c in index.terms]
        result = None
        for depth, monomial, coefficient in sorted(terms, key=lambda term: term[0]):
            term = self._product(monomial, coefficient)
            result = term if result is None else self._once(depth, arith.AddiOp, result, term)
        if result is None or not index.offset:
            return result or self._constant(index.offset)
        return self._once(
            self._depth(index.symbols), arith.AddiOp, result, self._constant(index.offset)
        )

    def _product(self, monomial: Monomial, coefficient: int) -> SSAValue:
        result = None if coefficient == 1 else self._constant(coefficient)
        for atom in sorted(monomial, key=lambda atom: self._depth(atom.symbols)):
            depth, factor = self._depth(atom.symbols), self._atom(atom)
            result = factor if result is None else self._once(depth, arith.MuliOp, factor, result)
        assert result is not None
        return result

    def _atom(self, atom: Atom) -> SSAValue:
        depth = self._depth(atom.symbols)
        if atom.op == "symbol":
            if atom.text not in self._known[depth]:
                self._known[depth][atom.text] = self._free_symbol(atom.text)
            return self._known[depth][atom.text]
        left, right = map(self._sum, atom.operands)
        if atom.op in _PLAIN:
            return self._once(depth, _PLAIN[atom.op], left, right)
        if self._facts.nonnegative(atom.operands[0]):
            return self._once(
                depth, arith.RemUIOp if atom.op == "mod" else arith.DivUIOp, left, right
            )
        quotient = self._once(depth, arith.FloorDivSIOp, left, right)
        if atom.op == "floordiv":
            return quotient
        return self._once(
            depth, arith.SubiOp, left, self._once(depth, arith.MuliOp, quotient, right)
        )
