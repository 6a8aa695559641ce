"""Makes the random ops in a branch or a loop's body draw the same values in both passes.

torch differentiates `cond`, `while_loop` and `map` by running their bodies again, with new random
values. So before it traces the backward pass, such a body gains a seed as an operand, which torch
saves like any other, and runs on generators that start from that seed.

    def branch(x):                  def branch(x, seed):
        return dropout(x)     ->        fork_generators(seed)
                                        y = dropout(x)
                                        join_generators()
                                        return y
"""

import operator
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.node import has_side_effect
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fuser_mlir.torch_backend.nodes import op_name
from fuser_mlir.torch_backend.randomness import bodies_of, may_draw

_SEEDS = 1 << 62


class _Forks(threading.local):
    def __init__(self) -> None:
        self.states: list[dict[torch.Generator, torch.Tensor]] = []
        """For each open fork, this has the generator states to restore."""


_forks = _Forks()


@torch.library.custom_op("fuser_mlir::fork_generators", mutates_args=())
def _fork_generators(seed: torch.Tensor, gpus: list[int]) -> torch.Tensor:
    """Seeds the generators of the CPU and of these GPUs, and draws a seed for the fusions."""
    generators = [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]
    _forks.states.append({generator: generator.get_state() for generator in generators})
    for generator in generators:
        generator.manual_seed(int(seed))
    return _new_seeds()


@torch.library.custom_op("fuser_mlir::join_generators", mutates_args=())
def _join_generators(fork: torch.Tensor) -> None:
    for generator, state in _forks.states.pop().items():
        generator.set_state(state)


_fork_generators.register_fake(lambda seed, gpus: torch.empty_like(seed))
_join_generators.register_fake(lambda fork: None)
FORK: Any = has_side_effect(torch.ops.fuser_mlir.fork_generators.default)
_JOIN: Any = has_side_effect(torch.ops.fuser_mlir.join_generators.default)


def seed_bodies(module: GraphModule, is_body: bool = False) -> None:
    """Rewrites the calls of random bodies that need a gradient, in a graph from Dynamo."""
    for node in list(module.graph.nodes):
        name, bodies = op_name(node), bodies_of(module, node)
        if "is_seeded" in node.meta:  # a region is visited for each of its calls
            continue
        is_random = name in _PASS_SEED and _needs_gradient(node) and any(map(_draws, bodies))
        for body in bodies:
            seed_bodies(body, is_body or name in _PASS_SEED or name == "invoke_subgraph")
        if is_random:
            node.meta["is_seeded"] = True
            with module.graph.inserting_before(node):
                _PASS_SEED[name](node, *bodies)
        elif name == "invoke_subgraph" and is_body and _needs_gradient(node) and _draws(bodies[0]):
            # torch saves a region's random values only at the top level, so this one is inlined.
            node.op, node.target = "call_module", node.all_input_nodes[0].target
            node.args = node.args[2:]
        else:
            continue
        for changed in (module, *bodies):
            changed.recompile()


def _seed_cond(call: Node, *branches: GraphModule) -> None:
    _extend(call, 3, call.graph.call_function(_new_seeds))
    for branch in branches:
        _fork(branch, _add_input(branch, len(_inputs(branch))), call)


def _seed_while_loop(call: Node, condition: GraphModule, body: GraphModule) -> None:
    """The seed is carried from one iteration to the next, and counts up."""
    position = _extend(call, 2, call.graph.call_function(_new_seeds))
    _add_input(condition, position)
    _fork(body, seed := _add_input(body, position), call)
    output = body.graph.output_node()
    with body.graph.inserting_before(output):
        following = body.graph.call_function(operator.add, (seed, 1))
    following.meta["example_value"] = seed.meta["example_value"] + 1
    _extend(output, 0, following)


def _seed_map(call: Node, body: GraphModule) -> None:
    rows: Any = call.args[1]
    count = call.graph.call_method("size", (rows[0], 0))
    position = _extend(call, 1, call.graph.call_function(_new_seeds, (count,)))
    _fork(body, _add_input(body, position), call)


_PASS_SEED: dict[str, Callable[..., None]] = {
    "cond": _seed_cond,
    "while_loop": _seed_while_loop,
    "map_impl": _seed_map,
}


def _new_seeds(*shape: Any) -> torch.Tensor:
    return torch.randint(_SEEDS, shape, device="cpu")


def _extend(call: Node, position: int, operand: Node) -> int:
    """Appends an operand to the list that is a call's argument, and returns its position there."""
    operands: Any = call.args[position]
    call.update_arg(position, type(operands)([*operands, operand]))
    return len(operands)


def _inputs(body: GraphModule) -> list[Node]:
    return [node for node in body.graph.nodes if node.op == "placeholder"]


def _add_input(body: GraphModule, position: int) -> Node:
    with body.graph.inserting_before(list(body.graph.nodes)[position]):
        seed = body.graph.placeholder("generator_seed")
    with _fake_mode(body):
        seed.meta["example_value"] = _new_seeds()
    return seed


def _fork(body: GraphModule, seed: Node, call: Node) -> None:
    gpus = sorted({tensor.device.index for tensor in _operands(call) if tensor.is_cuda})
    with body.graph.inserting_after(_inputs(body)[-1]):
        fork = body.graph.call_function(FORK, (seed, gpus))
    with body.graph.inserting_before(body.graph.output_node()):
        body.graph.call_function(_JOIN, (fork,))


def _operands(call: Node) -> list[torch.Tensor]:
    values = tree_leaves([node.meta.get("example_value") for node in call.all_input_nodes])
    return [value for value in values if isinstance(value, torch.Tensor)]


def _needs_gradient(call: Node) -> bool:
    return any(tensor.requires_grad for tensor in _operands(call))


def _fake_mode(body: GraphModule) -> Any:
    """Returns the mode of Dynamo's example values, which is not the one that a backend is given."""
    values = tree_leaves([node.meta.get("example_value") for node in body.graph.nodes])
    modes = (value.fake_mode for value in values if isinstance(value, FakeTensor))
    return next(modes, None) or detect_fake_mode()


class _DrawWatcher(TorchDispatchMode):
    supports_higher_order_operators = True
    has_drawn = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_drawn |= may_draw(func, args, kwargs or {})
        return func(*args, **kwargs or {})


def _draws(body: GraphModule) -> bool:
    """Runs a body and those within it on fake tensors, since Dynamo's graph has no ATen ops yet."""
    fake_mode = _fake_mode(body)
    with fake_mode, fake_mode.shape_env.ignore_fresh_unbacked_symbols(), torch.no_grad():
        with _DrawWatcher() as watcher:
            body(*(node.meta["example_value"] for node in _inputs(body)))
    inner = (nested for node in body.graph.nodes for nested in bodies_of(body, node))
    return watcher.has_drawn or any(map(_draws, inner))
