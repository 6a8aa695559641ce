"""Divides a host function into the stretches that a CUDA graph can hold, and the calls between."""

import operator
from collections.abc import Sequence
from itertools import groupby

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from fuser_mlir.torch_backend.host_graph import inputs_and_body, step_of, unbox
from fuser_mlir.torch_backend.nodes import (
    does_work,
    example,
    follows_from_shapes,
    is_view,
    op_name,
    storage_of,
    tensors,
    write_view,
    written,
)
from fuser_mlir.torch_backend.regions import Step
from fuser_mlir.torch_backend.replay.captured import Captured, Roles

_WAITING_OPS = """
    linalg _linalg cholesky multinomial embedding_dense_backward _embedding_bag_backward _ctc_loss
    _cudnn_ctc_loss _assert_async _grouped_mm _scaled_grouped_mm histc bincount repeat_interleave
""".split()
"""Ops whose names start like these may wait for the device, or read from it on the host."""
_COPIES = ("aten.copy", "aten._to_copy", "aten.index", "write_view")
"""Other ops take a tensor of rank 0 on the host as a number."""
_MIN_CALLS = 2
"""One call takes the host less time than a graph with the copies around it."""


def capture_obstacle(step: Step, device: torch.device) -> str | None:
    if not isinstance(step, Node):
        return None if step.device == device else f"it runs on {step.device}"
    if not follows_from_shapes(step):
        is_op = isinstance(step.target, OpOverload)
        return "a size or a number depends on the data" if is_op else "it calls other code"
    if not (isinstance(step.target, OpOverload) or step.target is write_view):
        return None
    operands = [x for source in step.all_input_nodes for x in tensors(source)]
    if isinstance(example(step), (int, *torch.types.py_sym_types)):
        return None
    places = {x.device for x in (*tensors(step), *operands) if x.ndim or x.device.type != "cpu"}
    places |= {x.device for x in tensors(step)}
    if places - {device} or (op_name(step).startswith(_COPIES) and any(x.is_cpu for x in operands)):
        return "it involves another device"
    if is_view(step):
        return None
    namespace, _, name = op_name(step).partition(".")
    if "c10d" in namespace:
        return "it communicates"
    has_mask = name.startswith("index") and any(x.dtype is torch.bool for x in operands[1:])
    if has_mask or (namespace == "aten" and name.startswith(tuple(_WAITING_OPS))):
        return "it may wait for the device"
    is_unsafe = torch.Tag.cudagraph_unsafe in getattr(step.target, "tags", ())
    return "it is tagged as unsafe to capture" if is_unsafe else None


def capture_stretches(
    host: GraphModule, device: torch.device, visible: int | None, notes: list[str]
) -> tuple[GraphModule, list[tuple[Step, str]]]:
    """Returns a function that calls each stretch as a `Captured`, and what must stay between them.

    The caller sees the first `visible` outputs, or all. `notes` gains what goes wrong at run time.
    """
    arguments, (*body, output) = inputs_and_body(host)
    steps = [step_of(node) for node in body]
    obstacles = {id(step): capture_obstacle(step, device) for step in steps}
    traced = (node for step in steps for node in ([step] if isinstance(step, Node) else step.nodes))
    overwritten = {storage_of(target) for node in traced for target in written(node)}
    seen = {_storage(x) for x in tree_leaves(output.args)[:visible] if isinstance(x, Node)}
    graph = Graph()
    copies = unbox(graph, arguments)
    copies |= {node: graph.node_copy(node) for node in body if node.op == "get_attr"}
    body = [node for node in body if node.op != "get_attr"]
    for is_capturable, group in groupby(
        _with_items(body), lambda ns: not obstacles[id(step_of(ns[0]))]
    ):
        nodes = [node for call in group for node in call]
        if not is_capturable or sum(map(_is_call, nodes)) < _MIN_CALLS:
            copies.update((node, graph.node_copy(node, copies.__getitem__)) for node in nodes)
            continue
        function, inputs, outputs = _extract(host, nodes)
        hidden = {
            _storage(node) for node in outputs if isinstance(_example(node), torch.Tensor)
        } - seen
        roles = Roles(
            list(map(_example, inputs)),
            {n for n, node in enumerate(inputs) if _storage(node) in overwritten},
            {n for n, node in enumerate(outputs) if _storage(node) in seen},
            bool(hidden.difference(map(_storage, inputs))),
        )
        captured = Captured(function.forward, roles, device, notes)
        boxed = graph.call_function(list, ([copies[node] for node in inputs],))
        results = graph.call_function(captured, (boxed,))
        for position, node in enumerate(outputs):
            copies[node] = graph.create_node(
                "call_function", operator.getitem, (results, position), name=node.name
            )
    graph.node_copy(output, copies.__getitem__)
    between = [(step, why) for step in steps if (why := obstacles[id(step)])]
    return GraphModule(host, graph), between


def _with_items(body: Sequence[Node]) -> list[list[Node]]:
    """Keeps each call together with the nodes that take its results apart."""
    calls: dict[Node, list[Node]] = {}
    for node in body:
        is_item = node.target is operator.getitem and node.args[0] in calls
        calls.setdefault(node.all_input_nodes[0] if is_item else node, []).append(node)
    return list(calls.values())


def _is_call(node: Node) -> bool:
    step = step_of(node)
    return not isinstance(step, Node) or (does_work(step) and node.target is not operator.getitem)


def _example(node: Node) -> object:
    return example(step_of(node))


def _storage(node: Node) -> object:
    return storage_of(step) if isinstance(step := step_of(node), Node) else None


def _extract(
    host: GraphModule, nodes: Sequence[Node]
) -> tuple[GraphModule, list[Node], list[Node]]:
    """Returns some nodes as a function, with the nodes that are its inputs and its outputs."""
    inside, graph = set(nodes), Graph()
    inputs = list(
        dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
    )
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    copies = unbox(graph, inputs)
    copies.update((node, graph.node_copy(node, copies.__getitem__)) for node in nodes)
    graph.output([copies[node] for node in outputs])
    return GraphModule(host, graph), inputs, outputs
