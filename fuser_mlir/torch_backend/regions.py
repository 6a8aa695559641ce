"""Divides a graph into torch's calls, which keep their order, and the fusions between them.

A *root* is a value that must be in memory: torch reads it, or the graph returns it. A fusion starts
from the first root that is needed, and takes along each root that is ready and shares a large value
with it. Views cost nothing in torch, so a fusion holds only those that lie within it.
"""

from collections.abc import Container, Iterable, Iterator, Mapping

from torch.fx import Graph, Node

from fuser_mlir.torch_backend.nodes import (
    aten,
    elements,
    is_mutation,
    is_view,
    nbytes,
    operand,
    storage_of,
    tensors,
)
from fuser_mlir.torch_backend.rules import RULES, Kind
from fuser_mlir.torch_backend.symbols import is_size, size_expr, symbols_of
from fuser_mlir.torch_backend.translation import Region

Step = Node | Region

_MAX_RECOMPUTED = 16


def plan_steps(graph: Graph, refused: Container[Node], symbols: Mapping[str, Node]) -> list[Step]:
    """The steps in an order in which they can run, without the views that they need."""
    return list(_Planner(graph, refused, symbols).steps())


def _operands(node: Node) -> list[Node]:
    """A fusion computes its sizes from symbols, and so waits for no other size."""
    return [each for each in node.all_input_nodes if not is_size(each)]


class _Planner:
    def __init__(self, graph: Graph, refused: Container[Node], symbols: Mapping[str, Node]) -> None:
        self.symbols = symbols
        self.position = {node: at for at, node in enumerate(graph.nodes)}
        self.fusible = {n for n in graph.nodes if n.op == "call_function" and n not in refused}
        self.pending = {node for node in self.fusible if not is_view(node)}
        """What has to be computed yet, or again."""
        self.earliest: dict[Node, int] = {}
        """The position of the last call of torch that a node depends on."""
        for node, at in self.position.items():
            waits = (self.earliest[each] for each in _operands(node))
            self.earliest[node] = max(waits, default=-1) if node in self.fusible else at
        self.updates = [node for node in graph.nodes if node in self.pending and is_mutation(node)]
        self.overwritten = {storage_of(operand(node)) for node in self.updates}
        self.roots = {
            self._base(each)
            for node in graph.nodes
            if node not in self.fusible
            for each in node.all_input_nodes
        }.union(*(self._read_before(n) for n in graph.nodes if n in refused and is_mutation(n)))

    def steps(self) -> Iterator[Step]:
        *body, output = self.position
        is_last = {self._base(node) for node in output.all_input_nodes}.difference(self.updates)
        for now, node in enumerate(body):
            if node not in self.fusible:
                needed = [*map(self._base, node.all_input_nodes), *self._read_before(node)]
                yield from self._compute(sorted(needed, key=self.position.__getitem__), now)
                yield node
            elif node in is_last:
                yield from self._compute([node], now)
        self.roots.update(self.updates)
        yield from self._compute(self.updates, len(body))
        yield output

    def _compute(self, roots: Iterable[Node], now: int) -> Iterator[Region]:
        for root in roots:
            if root in self.pending:
                yield self._region(self._grow(root, now))

    def _base(self, node: Node) -> Node:
        while node in self.fusible and is_view(node):
            node = operand(node)
        return node

    def _readers(self, node: Node) -> Iterator[Node]:
        """The users of a value and of its views."""
        for user in node.users:
            yield from self._readers(user) if is_view(user) else ()
            yield from () if user in self.fusible and is_view(user) else [user]

    def _read_before(self, mutation: Node) -> set[Node]:
        """For a mutation in torch, the values that come from the old contents and outlive it."""
        if not is_mutation(mutation):
            return set()
        now, found = self.position[mutation], set[Node]()
        stack = [storage_of(each) for each in mutation.all_input_nodes]
        while stack:
            for reader in self._readers(stack.pop()):
                if reader in self.fusible and self.position[reader] < now and reader not in found:
                    found.add(reader)
                    stack.append(reader)
        return {n for n in found if any(self.position[r] > now for r in self._readers(n))}

    def _cone(self, root: Node, known: Container[Node] = ()) -> set[Node]:
        """The pending nodes that a root is computed from, and all results of their tuples."""
        cone, stack = set[Node](), [root]
        while stack:
            node = stack.pop()
            if node in self.pending and node not in cone and node not in known:
                cone.add(node)
                stack += map(self._base, _operands(node))
                stack += node.users if _is_tuple(node) else ()
        return cone

    def _grow(self, root: Node, now: int) -> set[Node]:
        members, tried, roots = set[Node](), set[Node](), [root]
        while roots:
            cone = self._cone(roots.pop(), members)
            members |= cone
            shared = cone.union(*(map(storage_of, _operands(node)) for node in cone)) - tried
            tried |= shared
            roots += (found for value in shared for found in self._roots_after(value, now))
        return members

    def _roots_after(self, value: Node, now: int) -> Iterator[Node]:
        """The roots that are ready and that come from a value without much outgrowing it.

        Whatever reads an input must go along with that input's update, whatever its size.
        """
        is_urgent = value in self.overwritten and now == len(self.position) - 1
        limit, seen, stack = 2 * elements(value), set[Node](), [value]
        while stack and tensors(value):
            for reader in self._readers(stack.pop()):
                if reader in self.pending and reader not in seen and self.earliest[reader] < now:
                    seen.add(reader)
                    if is_urgent or elements(reader) <= limit:
                        stack.append(reader)
                        if reader in self.roots and (reader not in self.updates or is_urgent):
                            yield reader

    def _region(self, members: set[Node]) -> Region:
        ordered = sorted(members, key=self.position.__getitem__)
        outputs: list[Node] = []
        for node in reversed(ordered):
            is_needed = any(reader in self.pending for reader in self._readers(node))
            if node in self.roots or not is_needed or not self._is_cheap(node, members):
                self.pending.remove(node)
                if (is_needed or node in self.roots) and not is_mutation(node):
                    outputs.insert(0, node)
        nodes = sorted(members | self._views(members), key=self.position.__getitem__)
        inside = set(nodes)
        inputs = dict.fromkeys(each for n in nodes for each in _operands(n) if each not in inside)
        sizes, result = self._size_inputs(nodes, inputs), tensors(nodes[-1])[0]
        is_placed = any(t.device == result.device for node in inputs for t in tensors(node))
        return Region(
            nodes, [*inputs, *sizes, *([] if is_placed else [_token(nodes[-1])])], outputs
        )

    def _is_cheap(self, node: Node, members: set[Node]) -> bool:
        """Whether computing a value again moves fewer bytes than writing and reading it."""
        cone, sources, stack = set[Node](), set[Node](), [node]
        while stack and len(cone) <= _MAX_RECOMPUTED:
            if RULES[(each := stack.pop()).target].kind in (Kind.COSTLY, Kind.RANDOM):
                return _is_widened(node)
            cone.add(each)
            for source in _operands(each):
                base = self._base(source)
                if base not in members or base in self.roots:
                    sources.add(source)
                elif base not in cone:
                    stack.append(base)
        return _is_widened(node) or not stack and sum(map(nbytes, sources)) < 2 * nbytes(node)

    def _views(self, members: set[Node]) -> set[Node]:
        """The views of members, and those in which an input is read in more than one way."""
        chains: dict[Node, list[list[Node]]] = {}
        for each in {each for node in members for each in _operands(node)}:
            chain = [each]
            while chain[0] in self.fusible and is_view(chain[0]):
                chain.insert(0, operand(chain[0]))
            chains.setdefault(chain[0], []).append(chain)
        views: set[Node] = set()
        for base, group in chains.items():
            common = {base} if base in members else set(group[0]).intersection(*group)
            views.update(view for chain in group for view in chain if view not in common)
        return views

    def _size_inputs(self, nodes: Iterable[Node], inputs: Iterable[Node]) -> list[Node]:
        given = {size_expr(size).name for n in inputs for t in tensors(n) for size in t.shape}
        needed = set[str]().union(*map(symbols_of, nodes))
        return [self.symbols[name] for name in sorted(needed) if name not in given]


def _token(user: Node) -> Node:
    """An input that only tells a fusion without other tensors where to run."""
    result = tensors(user)[0]
    with user.graph.inserting_before(user):
        options = {"dtype": result.dtype, "device": result.device}
        token = user.graph.call_function(aten.empty.memory_format, ([1],), options)
    token.meta["val"] = result.new_empty([1])
    return token


def _is_tuple(node: Node) -> bool:
    return isinstance(node.meta.get("val"), tuple | list)


def _is_widened(node: Node) -> bool:
    """Whether a value only restates a narrower one, which is better to store."""
    operands = _operands(node)
    return (
        RULES[node.target].kind is Kind.PLAIN
        and len(operands) == 1
        and not _is_tuple(operands[0])
        and 0 < nbytes(operands[0]) < nbytes(node)
    )
