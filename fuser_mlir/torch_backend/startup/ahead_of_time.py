"""Serves `torch.compile(...).aot_compile`, whose result can be saved and loaded elsewhere.

A file holds Dynamo's graph as it arrived, and the plans with their binaries. Loading it runs the
backend on that graph again, which then finds all its plans. So the file needs no form for fusions,
attention's chains or the host program, and Dynamo does not run.
"""

import pickle
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import torch
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._functorch import config
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime import cache_files
from fuser_mlir.runtime.plans import disk_cache
from fuser_mlir.torch_backend.nodes import source_of
from fuser_mlir.torch_backend.startup.artifacts import RECORDED
from fuser_mlir.torch_backend.startup.background import finish_compiles
from fuser_mlir.torch_backend.startup.pickling import FakePickler

Backend = Callable[[GraphModule, Sequence[Any]], Callable[..., Any]]

_WITHOUT_TORCHS_CACHE = {
    "force_autograd_cache": False,
    "bundled_autograd_cache": False,
    "force_non_lazy_backward_lowering": True,
}


def is_compiling_ahead() -> bool:
    """`aot_compile` tells a backend nothing, but it alone turns these settings on."""
    return config.force_autograd_cache and config.bundled_autograd_cache


class _Source(NamedTuple):
    """Holds all that the backend's result depends on."""

    graph: bytes | FuserError
    """A graph that cannot be pickled still runs, and raises this if it is saved."""
    backend: Backend
    records_gradients: bool
    autocast: dict[str, torch.dtype]
    """This has the type for each kind of device on which autocast is on."""


class CompiledAhead(SerializableCallable):
    def __init__(self, source: _Source, module: GraphModule, inputs: Sequence[Any]) -> None:
        self._source = source
        with ExitStack() as state:
            state.enter_context(config.patch(_WITHOUT_TORCHS_CACHE))
            state.enter_context(torch.set_grad_enabled(source.records_gradients))
            for kind in {*source.autocast, *_autocast()}:
                is_on = kind in source.autocast
                state.enter_context(torch.autocast(kind, source.autocast.get(kind), is_on))
            self._function = source.backend(module, inputs)

    @classmethod
    def of(cls, module: GraphModule, inputs: Sequence[Any], backend: Backend) -> Self:
        graph = _pickle_graph(module)  # first, since the backend edits it
        source = _Source(graph, backend, torch.is_grad_enabled(), _autocast())
        return cls(source, module, inputs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @classmethod
    def serialize_compile_artifacts(cls, fn: "CompiledAhead") -> bytes:
        if isinstance(fn._source.graph, FuserError):
            raise fn._source.graph
        finish_compiles()
        return pickle.dumps((disk_cache.COMPILER_DIGEST, pickle.dumps((fn._source, RECORDED))))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> Self:
        compiler, content = pickle.loads(data)
        if compiler != disk_cache.COMPILER_DIGEST:  # it might rely on sizes that no guard checks
            raise FuserError(
                "this function was saved with another version of fuser_mlir, NumPy or ml_dtypes: "
                "run aot_compile again"
            )
        source, files = pickle.loads(content)
        for name, file in files.items():
            cache_files.restore(name, file)
        mode = FakeTensorMode(shape_env=ShapeEnv())
        module = _load_graph(source.graph, mode)
        inputs = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
        with tracing(TracingContext(mode)):
            return cls(source, module, inputs)


def _pickle_graph(module: GraphModule) -> bytes | FuserError:
    problem = "the backend fuser_mlir cannot save this function"
    advice = "Use torch.compiler.save_cache_artifacts instead"
    parts = (part for part in module.modules() if isinstance(part, GraphModule))
    for node in (node for part in parts for node in part.graph.nodes):
        if "kernel_idx" in node.kwargs:  # another process would give this number to another kernel
            return FuserError(f"{problem}: it calls a Triton kernel. {advice}", source_of(node))
    try:
        return FakePickler.dumps(
            module, Options(ops_filter=None, node_metadata_key_filter=_is_kept)
        )
    except Exception as error:  # each object that refuses to be pickled does so in its own way
        return FuserError(f"{problem}: torch cannot pickle its graph ({error}). {advice}")


def _load_graph(pickled: bytes, mode: FakeTensorMode) -> GraphModule:
    module = GraphPickler.loads(pickled, mode)
    assert isinstance(module, GraphModule)
    # AOTAutograd would otherwise ask where in Dynamo's frame each input came from.
    module.meta.pop("dynamo_compile_id", None)
    for node in module.graph.find_nodes(op="call_method", target="item"):
        # A run-time float arrives as a tensor, which has to remember the float's symbol.
        (tensor,), number = node.all_input_nodes, node.meta.get("example_value")
        if tensor.op == "placeholder" and isinstance(number, torch.SymFloat):
            tensor.meta["example_value"].item_memo = number
    for part in module.modules():
        if isinstance(part, GraphModule):
            part.recompile()
    return module


def _autocast() -> dict[str, torch.dtype]:
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    return {kind: torch.get_autocast_dtype(kind) for kind in kinds}


def _is_kept(key: str) -> bool:
    """The other entries of a node's `meta` refer to live objects, such as modules and inputs."""
    return key not in ("source_fn_stack", "nn_module_stack", "fwd_source_fn_stack", "grapharg")
