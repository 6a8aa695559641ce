"""Divides a graph into torch's calls, which keep their order, and the fusions between them.

A *root* is a value that must be in memory: torch reads it, or the graph returns it. A fusion starts
from the first root that is needed, and takes along each root that is ready and shares a large value
with it. Views cost nothing in torch, so a fusion holds only those that lie within it.

A matrix product waits, as any other value does, so that what follows it joins its fusion. Its
factors are computed at its place, and so no fusion has two products in a row. That is where a
model's layers repeat, and can share their fusions. A chain of products, such as attention, keeps
its place as torch's calls do, and is a fusion by itself.

Two rules bound the memory that this costs. A root is taken along only a few of torch's calls ahead
of its place, and a value that keeps much larger ones alive becomes a root.
"""

import math
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Mapping

from torch.fx import Graph, Node

from fuser_mlir.torch_backend.nodes import (
    aten,
    does_work,
    elements,
    example,
    is_chain,
    is_mutation,
    is_product,
    is_view,
    nbytes,
    operand,
    storage_of,
    tensors,
    written,
)
from fuser_mlir.torch_backend.pending import PendingValues, is_tuple, tensor_operands
from fuser_mlir.torch_backend.product_regions import missing_sources, siblings, stored_factors
from fuser_mlir.torch_backend.rounding import is_compared
from fuser_mlir.torch_backend.rules import RULES, RuleKind
from fuser_mlir.torch_backend.symbols import size_expr, symbols_of
from fuser_mlir.torch_backend.translation import Region
from fuser_mlir.torch_backend.window_calls import is_large_filter

Step = Node | Region

_MAX_RECOMPUTED = 16
_LOOKAHEAD = 4
"""This counts calls of torch. Without it, layers that share a mask would be recomputed at once."""
_MAX_HELD = 4
"""A value is computed at once if it keeps this many times its size alive, as a running sum does."""
_MAX_WAITING = 6
"""This many products may wait at once, which bounds a fusion's memory and its compile time."""


def plan_steps(graph: Graph, refused: Container[Node], symbols: Mapping[str, Node]) -> list[Step]:
    """Returns the steps in an order in which they can run, without the views that they need."""
    chains = [node for node in graph.nodes if is_chain(node) and node not in refused]
    results = {item for call in chains for item in call.users}
    planner = _Planner(
        graph, {*chains, *results, *(n for n in graph.nodes if n in refused)}, symbols
    )
    regions: dict[Node, Region] = {call: planner.chain_region(call) for call in chains}
    return [
        step if isinstance(step, Region) else regions.get(step, step)
        for step in planner.steps()
        if isinstance(step, Region) or step not in results
    ]


class _Planner(PendingValues):
    def __init__(self, graph: Graph, refused: Container[Node], symbols: Mapping[str, Node]) -> None:
        super().__init__(graph, refused)
        self.symbols = symbols
        self.calls = [
            index
            for n, index in self.position.items()
            if is_product(n) or (n in refused and does_work(n))
        ]
        movable = self.pending - self.writes
        self.updates = [node for node in graph.nodes if node in movable and is_mutation(node)]
        self.overwritten = {storage_of(operand(node)) for node in self.updates}
        self.returned = set(map(self.base, graph.output_node().all_input_nodes))
        self.roots = {
            self.base(source)
            for node in graph.nodes
            if node not in self.fusible
            for source in node.all_input_nodes
        }.union(*(self._read_before(n) for n in graph.nodes if n in refused or n in self.writes))
        products = [node for node in graph.nodes if node in self.fusible and is_product(node)]
        self.waiting: list[Node] = []
        """These products have been passed, and may not have been computed yet."""
        self.roots.update(factor for node in products for factor in stored_factors(self, node))

    def steps(self) -> Iterator[Step]:
        *body, output = self.position
        passed: list[Node] = []
        for now, node in enumerate(body):
            if node not in self.fusible:
                needed = [*map(self.base, node.all_input_nodes), *self._read_before(node)]
                if does_work(node):
                    yield from self._prepare_call(needed, passed, now)
                else:
                    yield from self._compute(sorted(needed, key=self.position.__getitem__), now)
                yield node
            elif is_product(node):
                yield from self._prepare_product(node, passed, now)
            elif node in self.writes:
                earlier = sorted(self._read_before(node), key=self.position.__getitem__)
                yield from self._compute(earlier, now)
                yield self._region(self.cone(node))
            elif node in self.returned and not is_mutation(node) and not self._product_count(node):
                yield from self._compute([node], now)
            elif not is_mutation(node):
                passed.append(node)
        yield from self._compute([n for n in passed if n in self.returned], len(body))
        self.roots.update(self.updates)
        yield from self._compute(self.updates, len(self.position))
        yield output

    def chain_region(self, call: Node) -> Region:
        inputs, results = tensor_operands(call), sorted(call.users)
        return Region([call, *results], [*inputs, *self._size_inputs([call], inputs)], results)

    def _prepare_product(self, product: Node, passed: list[Node], now: int) -> Iterator[Region]:
        """Computes a product's factors, and the earlier products if too many of them wait."""
        self.waiting = [node for node in self.waiting if node in self.pending]
        is_full = len(self.waiting) >= _MAX_WAITING
        if is_full:  # what they are reduced to, as a running sum is, takes them along
            ends = (n for n in passed if n in self.pending and not is_tuple(n))
            joins = [n for n in ends if self._is_read_from(n, now) and self._product_count(n) > 1]
            self.roots.update(joins)
            yield from self._compute([*joins, *self.waiting], now)
        if (needed := missing_sources(self, product)) or is_full:
            yield from self._prepare_call(needed, passed, now)
        self.waiting.append(product)
        passed.append(product)

    def _prepare_call(self, needed: list[Node], passed: list[Node], now: int) -> Iterator[Region]:
        """Computes a call's operands, and the values since the last call that must not wait longer.

        Products that are only returned, as a weight's gradient is, go first and free their factors.
        """
        returned = [node for node in passed if node in self.returned]
        final = [n for n in returned if all(r.op == "output" for r in self.readers(n))]
        yield from self._compute([*final, *sorted(needed, key=self.position.__getitem__)], now)
        self.roots.update(costly := [n for n in passed if self._keeps_much_alive(n, now)])
        yield from self._compute([*returned, *costly], now)
        passed.clear()

    def _product_count(self, node: Node) -> int:
        return sum(map(is_product, self.cone(node)))

    def _compute(self, roots: Iterable[Node], now: int) -> Iterator[Region]:
        for root in roots:
            if root in self.pending:
                yield from self._cut_at_filters(self._grow(root, now))

    def _cut_at_filters(self, members: set[Node]) -> Iterator[Region]:
        """Starts a fusion at each large filter, which layers that differ ahead of it can share."""
        wanted = {node for node in members if node in self.roots or is_mutation(node)}
        for node in sorted(filter(is_large_filter, members), key=self.position.__getitem__):
            if (source := self.base(operand(node))) in self.pending:
                self.roots.add(source)
                yield self._region(self.cone(source))
                members = set[Node]().union(*map(self.cone, wanted))
        yield self._region(members)

    def _is_read_from(self, value: Node, now: int) -> bool:
        """Returns whether the call at this position, or anything later, has yet to read a value."""
        return any(
            self.position[reader] >= now and (reader in self.pending or reader not in self.fusible)
            for reader in self.readers(value)
        )

    def _keeps_much_alive(self, node: Node, now: int) -> bool:
        if node not in self.pending or is_tuple(node) or not self._is_read_from(node, now):
            return False
        cone = self.cone(node)
        sources = {
            storage_of(source) for member in cone for source in tensor_operands(member)
        } - cone
        held = (s for s in sources if s.op == "call_function" and not self._is_read_from(s, now))
        return sum(map(nbytes, held)) >= _MAX_HELD * nbytes(node) > 0

    def _read_before(self, mutation: Node) -> set[Node]:
        """Returns the values that derive from what a mutation in torch overwrites, and outlive it.

        The fusions' own updates mostly come last, so what they write outlives it too.
        """
        now, found = self.position[mutation], set[Node]()
        stack = list(map(storage_of, written(mutation)))
        while stack:
            for reader in self.readers(stack.pop()):
                if reader in self.fusible and self.position[reader] < now and reader not in found:
                    found.add(reader)
                    stack.append(reader)
        return {
            node
            for node in found
            if any(self.position[r] > now or is_mutation(r) for r in self.readers(node))
        }

    def _grow(self, root: Node, now: int) -> set[Node]:
        members, tried, roots = set[Node](), set[Node](), [root]
        searched: dict[Node, float] = {}
        while roots:
            cone = self.cone(roots.pop(), members)
            members |= cone
            shared = cone.union(*(map(storage_of, tensor_operands(node)) for node in cone)) - tried
            tried |= shared
            for value in sorted(shared, key=elements, reverse=True):
                roots += self._roots_after(value, now, searched)
            for product in filter(is_product, cone):
                roots += siblings(self, product, now)
        return members

    def _roots_after(self, value: Node, now: int, searched: dict[Node, float]) -> Iterator[Node]:
        """Returns the roots that are ready and that come from a value without much outgrowing it.

        Whatever reads an input must go along with that input's update, whatever its size.
        `searched` has the largest limit on sizes under which each node was visited.
        """
        is_urgent = value in self.overwritten and now == len(self.position)
        limit, stack = math.inf if is_urgent else 2 * elements(value), [value]
        while stack and tensors(value):
            for reader in self.readers(stack.pop()):
                is_ready = reader in self.pending and self.earliest[reader] < now
                if (
                    is_ready
                    and (is_urgent or not is_product(reader))
                    and searched.get(reader, -1) < limit
                ):
                    searched[reader] = limit
                    if elements(reader) <= limit:
                        stack.append(reader)
                        is_root = reader in self.roots or is_mutation(reader)
                        if is_root and (is_urgent or self._is_due(reader, now)):
                            yield reader

    def _is_due(self, root: Node, now: int) -> bool:
        """Returns whether a root may be computed now.

        One that the graph returns stays in memory to the end anyway, so it may come early.
        """
        if is_mutation(root):
            return root in self.updates and self._is_running_statistic(root)
        ahead = bisect_left(self.calls, self.position[root]) - bisect_left(self.calls, now)
        return root in self.returned or ahead <= _LOOKAHEAD

    def _is_running_statistic(self, update: Node) -> bool:
        """Returns whether an update follows a reduction, and nothing else needs its old values."""
        cone, target = self.cone(update), operand(update)
        if target.op != "placeholder" or not any(
            RULES[node.target].kind is RuleKind.COSTLY and elements(node) == elements(update)
            for node in cone
        ):
            return False
        derived = [target]
        for value in derived:
            derived += (r for r in self.readers(value) if r is not update and r not in derived)
            if value is not target and (value not in cone or value in self.roots):
                return False
        return True

    def _region(self, members: set[Node]) -> Region:
        ordered = sorted(members, key=self.position.__getitem__)
        outputs: list[Node] = []
        for node in reversed(ordered):
            is_needed = any(reader in self.pending for reader in self.readers(node))
            if node in self.roots or not is_needed or not self._is_cheap(node, members):
                self.pending.remove(node)
                if (is_needed or node in self.roots) and not is_mutation(node):
                    outputs.insert(0, node)
        nodes = sorted(members | self._views(members), key=self.position.__getitem__)
        inside = set(nodes)
        inputs = dict.fromkeys(
            source for n in nodes for source in tensor_operands(n) if source not in inside
        )
        sizes, result = self._size_inputs(nodes, inputs), tensors(nodes[-1])[0]
        is_placed = any(t.device == result.device for node in inputs for t in tensors(node))
        return Region(
            nodes, [*inputs, *sizes, *([] if is_placed else [_device_token(nodes[-1])])], outputs
        )

    def _is_cheap(self, node: Node, members: set[Node]) -> bool:
        """Returns whether computing a value again moves fewer bytes than writing and reading it."""
        if is_compared(node):
            return False
        cone, sources, stack = set[Node](), set[Node](), [node]
        while stack and len(cone) <= _MAX_RECOMPUTED:
            if RULES[(member := stack.pop()).target].kind in (RuleKind.COSTLY, RuleKind.RANDOM):
                return _is_widened(node)
            cone.add(member)
            for source in tensor_operands(member):
                base = self.base(source)
                if base not in members or base in self.roots:
                    sources.add(source)
                elif base not in cone:
                    stack.append(base)
        return _is_widened(node) or not stack and sum(map(nbytes, sources)) < 2 * nbytes(node)

    def _views(self, members: set[Node]) -> set[Node]:
        """Returns the views of members, conjugates, and those that read an input in two ways."""
        chains: dict[Node, list[list[Node]]] = {}
        for source in {source for node in members for source in tensor_operands(node)}:
            chain = [source]
            while chain[0] in self.fusible and is_view(chain[0]):
                chain.insert(0, operand(chain[0]))
            chains.setdefault(chain[0], []).append(chain)
        views: set[Node] = set()
        for base, group in chains.items():
            common = {base} if base in members else set(group[0]).intersection(*group)
            common -= {view for view in group[0][1:] if example(view).is_conj()}
            views.update(view for chain in group for view in chain if view not in common)
        return views

    def _size_inputs(self, nodes: Iterable[Node], inputs: Iterable[Node]) -> list[Node]:
        given = {size_expr(size).name for n in inputs for t in tensors(n) for size in t.shape}
        needed = set[str]().union(*map(symbols_of, nodes))
        return [self.symbols[name] for name in sorted(needed) if name not in given]


def _device_token(user: Node) -> Node:
    """Returns an input that only tells a fusion without other tensors where to run."""
    result = tensors(user)[0]
    with user.graph.inserting_before(user):
        options = {"dtype": result.dtype, "device": result.device}
        token = user.graph.call_function(aten.empty.memory_format, ([1],), options)
    token.meta["val"] = result.new_empty([1])
    return token


def _is_widened(node: Node) -> bool:
    """Returns whether a value only restates a narrower one, which is better to store."""
    operands = tensor_operands(node)
    return (
        RULES[node.target].kind is RuleKind.PLAIN
        and len(operands) == 1
        and not is_tuple(operands[0])
        and 0 < nbytes(operands[0]) < nbytes(node)
    )
