"""Finds a minimum cut through the nodes of a directed graph, by augmenting paths."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from math import inf
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
_Residual = dict[int, dict[int, float]]
_SOURCE, _SINK = -1, -2


def minimum_cut(
    costs: Mapping[Node, float],
    edges: Iterable[tuple[Node, Node]],
    sources: Iterable[Node],
    sinks: Iterable[Node],
) -> list[Node]:
    """Returns the cheapest nodes that meet every path from a source to a sink.

    Of several such sets it is the one nearest to the sinks. Node `n` becomes an edge from `2 n` to
    `2 n + 1`. The flow runs against the edges, as the search then stops at that nearest cut.
    """
    number = {node: 2 * position for position, node in enumerate(costs)}
    links = [(number[node], number[node] + 1, cost) for node, cost in costs.items()]
    links += [(number[later] + 1, number[earlier], inf) for earlier, later in edges]
    links += [(_SINK, number[node], inf) for node in sinks]
    links += [(number[node] + 1, _SOURCE, inf) for node in sources]
    residual: _Residual = defaultdict(dict)
    for start, end, capacity in links:
        residual[start][end] = capacity
        residual[end].setdefault(start, 0)
    while _SOURCE in (parents := _reachable(residual)):
        for last in [end for end in residual[_SOURCE] if end in parents]:
            parents[_SOURCE] = last
            _augment(residual, parents)
    return [node for node, n in number.items() if n in parents and n + 1 not in parents]


def _reachable(residual: _Residual) -> dict[int, int]:
    """Searches breadth first, and returns the parent of each vertex that it finds."""
    parents, queue = {_SINK: _SINK}, deque([_SINK])
    while queue:
        start = queue.popleft()
        for end, capacity in residual[start].items():
            if capacity > 0 and end not in parents:
                parents[end] = start
                queue.extend([end] if end != _SOURCE else [])
    return parents


def _augment(residual: _Residual, parents: Mapping[int, int]) -> None:
    path, end = [], _SOURCE
    while end != _SINK:
        path.append((parents[end], end))
        end = parents[end]
    flow = min(residual[start][end] for start, end in path)
    for start, end in path:
        residual[start][end] -= flow
        residual[end][start] += flow
