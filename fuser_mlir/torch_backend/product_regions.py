"""Decides what joins a matrix product's fusion, beyond the values that follow from it."""

from collections.abc import Iterator

from torch.fx import Node

from fuser_mlir.torch_backend.nodes import (
    factors,
    is_plain_product,
    is_product,
    nbytes,
)
from fuser_mlir.torch_backend.pending import PendingValues, tensor_operands

_MAX_PROLOGUE = 32
_WIDENING = 1.5
"""A factor is widened if it has this many times the bytes of what it is computed from."""
_SMALL_FACTOR = 16
"""A factor is small if the other one has this many times its bytes."""


def stored_factors(values: PendingValues, product: Node) -> Iterator[Node]:
    """Returns the factors that an earlier fusion computes.

    One that is dequantized, or much smaller than the other, may instead join a plain product.
    """
    pair = factors(product)
    for factor, other in (pair, pair[::-1]):
        cone, sources = _prologue(values, values.base(factor))
        is_widened = _WIDENING * sum(map(nbytes, sources)) <= nbytes(factor)
        is_small = _SMALL_FACTOR * nbytes(factor) <= nbytes(other)
        may_join = is_plain_product(product) and (is_widened or is_small)
        if not may_join or len(cone) > _MAX_PROLOGUE or any(map(is_product, cone)):
            yield values.base(factor)
    others = (values.base(n) for n in tensor_operands(product) if n not in pair)
    yield from (n for n in others if any(map(is_product, _prologue(values, n)[0])))


def missing_sources(values: PendingValues, product: Node) -> list[Node]:
    """Returns the roots that must be computed before a product's own fusion can start."""
    sources = (_prologue(values, values.base(source))[1] for source in tensor_operands(product))
    return list(set[Node]().union(*sources) & values.pending)


def _prologue(values: PendingValues, value: Node) -> tuple[set[Node], set[Node]]:
    """Returns the nodes that compute a value from stored ones, and those. It may stop early."""
    cone, sources, stack = set[Node](), set[Node](), [value]
    while stack and len(cone) <= _MAX_PROLOGUE:
        if (node := stack.pop()) not in values.pending or node in values.roots:
            sources.add(node)
        elif node not in cone:
            cone.add(node)
            stack += map(values.base, tensor_operands(node))
    return cone, sources


def siblings(values: PendingValues, product: Node, now: int) -> Iterator[Node]:
    """Returns the products that are ready and have the same rows, as q, k and v do."""
    rows = factors(product)[0]
    for user in rows.users:
        is_ready = user in values.pending and values.position[user] < now
        if is_ready and is_product(user) and factors(user)[0] is rows:
            if not _has_later_epilogue(values, user, now):
                yield user


def _has_later_epilogue(values: PendingValues, product: Node, now: int) -> bool:
    """Returns whether what follows a product must wait, as for a low-rank adapter."""
    stack, seen = [product], set[Node]()
    while stack:
        for reader in values.readers(stack.pop()):
            if reader in values.pending and not is_product(reader) and reader not in seen:
                if values.earliest[reader] >= now and reader not in values.writes:
                    return True
                seen.add(reader)
                stack += [reader] * (reader not in values.roots)
    return False
