"""Pickles FX graphs together with the fake tensors that are their nodes' examples."""

from typing import Any, NamedTuple

from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_aggregate, map_arg

_MODULE_STACKS = ("nn_module_stack", "fwd_nn_module_stack")
_UNUSED = ("source_fn_stack", "fwd_source_fn_stack", "from_node", "tensor_meta", "desc")
"""These entries of a node's `meta` are large or refer to live objects, and serve only tracing."""


class FakePickler(GraphPickler):
    def reducer_override(self, obj: object) -> Any:
        """Drops the fake mode of a view's base, which torch cannot pickle and does not need."""
        return (
            (type(None), ()) if isinstance(obj, FakeTensorMode) else super().reducer_override(obj)
        )


class _Result(int):
    """Stands in an argument for the node at this position."""


class _Record(NamedTuple):
    op: str
    target: Any
    name: str
    arguments: Any
    meta: dict[str, Any]


class _TracedPickler(FakePickler):
    """Unlike torch's pickler, it takes a graph that calls our functions, or is in a `meta`."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, GraphModule):
            names = (str(node.target) for node in obj.graph.find_nodes(op="get_attr"))
            return GraphModule, ({name: getattr(obj, name) for name in names}, obj.graph)
        if isinstance(obj, Graph):
            results = {node: _Result(position) for position, node in enumerate(obj.nodes)}
            return _graph_of, ([_record_of(node, results) for node in obj.nodes],)
        return super().reducer_override(obj)


def pickle_traced(module: GraphModule) -> bytes:
    """Pickles a graph of ATen ops, as AOTAutograd gives it to a compiler."""
    return _TracedPickler.dumps(module, Options(ops_filter=None))


def load_traced(data: bytes) -> GraphModule:
    """The graph's symbolic sizes get an environment of their own, which no guard comes from."""
    with unset_fake_temporarily():
        module = GraphPickler.loads(data, FakeTensorMode(shape_env=ShapeEnv()))
    assert isinstance(module, GraphModule)
    return module


def _record_of(node: Node, results: dict[Node, _Result]) -> _Record:
    meta = {key: value for key, value in node.meta.items() if key not in _UNUSED}
    for key in meta.keys() & _MODULE_STACKS:  # another process may be unable to import a class
        stack = (meta[key] or {}).items()
        meta[key] = {k: (path, getattr(kind, "__name__", kind)) for k, (path, kind) in stack}
    arguments = map_arg((node.args, node.kwargs), results.__getitem__)
    return _Record(node.op, node.target, node.name, arguments, meta)


def _graph_of(records: list[_Record]) -> Graph:
    graph, nodes = Graph(), list[Node]()
    for op, target, name, arguments, meta in records:
        args, kwargs = map_aggregate(arguments, lambda x: nodes[x] if type(x) is _Result else x)
        nodes.append(graph.create_node(op, target, args, kwargs, name))
        nodes[-1].meta = meta
    return graph
