"""Keeps the forward and backward graphs in AOTAutograd's cache, so that it need not trace again.

An entry holds each graph as the partitioner left it. A process that finds the entry compiles those
graphs, and their plans come from our own disk cache. The entry lives in torch's cache folder, and
`torch.compiler.save_cache_artifacts` packs it.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch._inductor.output_code import OutputCode
from torch.fx import GraphModule

from fuser_mlir.torch_backend.attention.calls import register_chains
from fuser_mlir.torch_backend.bodies import Boxed
from fuser_mlir.torch_backend.startup.pickling import load_traced, pickle_traced
from fuser_mlir.torch_backend.startup.trace_keys import trace_key

Compiler = Callable[[str, GraphModule], Boxed]
"""Compiles a "forward", "backward" or "inference" graph."""

_KINDS = {"fw_compiler": "forward", "bw_compiler": "backward", "inference_compiler": "inference"}
_STORING = {"bundled_autograd_cache": True, "force_non_lazy_backward_lowering": True}
_COMPILER: ContextVar[Compiler] = ContextVar("compiler")


class _Traced(OutputCode):
    """Stands for one graph, both as a compiled function and within an entry of the cache."""

    def __init__(self, kind: str, module: GraphModule, inputs: Sequence[Any]) -> None:
        self._kind, self._module = kind, module
        self._metadata = TracingContext.get().fw_metadata
        self._start(has_guards=any(isinstance(value, torch.SymInt) for value in inputs))

    def _start(self, has_guards: bool) -> None:
        """A backward pass may never run, so it waits, unless its compile could add a guard."""
        self._compiler, self._boxed_call = _COMPILER.get(), True
        if self._kind != "backward" or has_guards:
            _ = self._function

    @cached_property
    def _function(self) -> Boxed:
        return self._compiler(self._kind, self._module)

    def __call__(self, inputs: Any) -> Any:
        return self._function(inputs)

    def prepare_for_serialization(self) -> None:
        """torch calls this on a copy, and then pickles the copy."""
        try:
            pickled = pickle_traced(self._module)
        except Exception as error:  # each object that refuses to be pickled does so in its own way
            raise BypassAOTAutogradCache(f"the graph cannot be pickled: {error}") from error
        self.__dict__ = {"_kind": self._kind, "_metadata": self._metadata, "_pickled": pickled}

    def post_compile(self, example_inputs: Any, constants: Any, graph_kwargs: Any) -> None:
        """torch calls this on what it has found. It traces instead if this raises."""
        self._module = load_traced(vars(self).pop("_pickled"))
        register_chains(self._module.graph)
        if self._kind != "backward":
            TracingContext.get().fw_metadata = self._metadata  # as a trace leaves it
        self._start(has_guards=False)


def trace(
    module: GraphModule, inputs: Sequence[Any], compiler: Compiler, choices: object, **settings: Any
) -> Callable[..., Any]:
    """Runs AOTAutograd with these settings, which must follow from `choices` and the arguments."""
    if (key := trace_key(module, inputs, choices)) is None:
        plain = {name: partial(_boxed, compiler, kind) for name, kind in _KINDS.items()}
        return aot_autograd(**plain, **settings)(module, inputs)
    storing = {
        name: SerializableAOTDispatchCompiler(_Traced, partial(_Traced, kind))
        for name, kind in _KINDS.items()
    }
    vars(module).pop("_backend_id", None)  # or torch would keep each entry in memory too
    token = _COMPILER.set(compiler)
    try:
        with config.patch(_STORING), inductor_config.patch(unsafe_marked_cacheable_functions=key):
            return aot_autograd(**storing, **settings)(module, inputs)
    finally:
        _COMPILER.reset(token)


def _boxed(compiler: Compiler, kind: str, module: GraphModule, inputs: Sequence[Any]) -> Boxed:
    """Tells AOTAutograd to pass the inputs as one list."""
    boxed = partial(compiler(kind, module))
    vars(boxed)["_boxed_call"] = True
    return boxed
