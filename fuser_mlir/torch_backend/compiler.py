"""AOTAutograd traces and partitions, and each graph becomes fusions and calls of torch.

Tracing:

- `decompositions/` takes composite ops apart, mostly by torch's decompositions. A convolution's
  bias becomes an addition. `interpolations` keeps `interpolate` one op.
- `attention/expansion` turns torch's calls of attention into plain math, and a sink into part of
  its softmax. `random_bodies` gives a seed to each branch or loop body that has random ops.

Partitioning:

- `simplify` merges equal values. In `partition`, torch's min-cut partitioner chooses what the
  backward pass recomputes, and its choice is corrected where a second computation could differ.
- `channels_last` and `patch_convolutions` change a convolution's layout, or make it a product.
- `padding` pads a large 16-bit product with unaligned rows to multiples of 8, or of 64 where that
  adds little.
- `attention/rewriting` makes a chain of products one call in each pass, which is a fusion by
  itself. `window_calls` takes depthwise convolutions and pools from the library.

Preparing each graph:

- `support` finds an op fusible if it has a rule, and the builder accepts it when it is built alone.
- `partial_writes` makes an input's only write one in place, if it is to a part. `bodies` compiles
  each branch, loop body and nested region. `rounding` marks the 16-bit values that must be rounded.

Dividing and translating:

- `regions` and `product_regions` put values that share a large operand in one fusion. A product's
  factors end a fusion, unless a factor is dequantized or small. Products of the same rows stay
  together. A cheap value is computed again instead of stored. A value is computed just before it is
  needed, unless that delay would keep inputs four times its size in memory. A filter of over 25
  taps starts a fusion, so that more layers share its long compile.
- `translation`, `operands` and `rules/` make a `FusionDefinition` of each distinct region. Symbolic
  sizes become run-time sizes.
- `joint_calls` joins independent fusions. Elementwise updates of dense tensors share their kernels
  among all shapes.

Running:

- `host_graph`, `fused_call` and `overlaps` run the steps, and free each tensor after its last use.
- `startup/` has the threads that compile while the first call starts, AOTAutograd's cache, torch's
  cache artifacts and `aot_compile`. `replay/` runs repeated calls from a recording, or as CUDA
  graphs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule
from torch.nn import Parameter

from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.plans.gc_pause import without_garbage_collection
from fuser_mlir.torch_backend.associative_scans import replace_associative_scans
from fuser_mlir.torch_backend.attention.expansion import expand_attention
from fuser_mlir.torch_backend.attention.rewriting import keep_chains
from fuser_mlir.torch_backend.bodies import Boxed, compile_bodies
from fuser_mlir.torch_backend.channels_last import use_channels_last
from fuser_mlir.torch_backend.classes import check_classes
from fuser_mlir.torch_backend.decompositions import decompositions
from fuser_mlir.torch_backend.divisors import check_divisors
from fuser_mlir.torch_backend.fused_call import FusedCall, FusionOptions, fused_call
from fuser_mlir.torch_backend.host_graph import host_function
from fuser_mlir.torch_backend.interpolations import keep_interpolations
from fuser_mlir.torch_backend.joint_calls import join_calls
from fuser_mlir.torch_backend.nodes import is_product
from fuser_mlir.torch_backend.overlaps import guard_overlaps
from fuser_mlir.torch_backend.padding import pad_products
from fuser_mlir.torch_backend.partial_writes import write_parts_in_place
from fuser_mlir.torch_backend.partition import partition
from fuser_mlir.torch_backend.random_bodies import seed_bodies
from fuser_mlir.torch_backend.regions import Step, plan_steps
from fuser_mlir.torch_backend.replay.capturable import capture_stretches
from fuser_mlir.torch_backend.replay.prepared import prepared
from fuser_mlir.torch_backend.report import Report, open_reports, summarize
from fuser_mlir.torch_backend.rounding import mark_roundings, mark_writes
from fuser_mlir.torch_backend.seeds import add_seeds
from fuser_mlir.torch_backend.simplify import simplify
from fuser_mlir.torch_backend.startup.ahead_of_time import CompiledAhead, is_compiling_ahead
from fuser_mlir.torch_backend.startup.artifacts import record_files
from fuser_mlir.torch_backend.startup.background import start_compiles
from fuser_mlir.torch_backend.startup.traces import trace
from fuser_mlir.torch_backend.structure import structure_of
from fuser_mlir.torch_backend.support import refusals
from fuser_mlir.torch_backend.symbols import bind_symbols
from fuser_mlir.torch_backend.translation import Region
from fuser_mlir.torch_backend.window_calls import expose_windows

_MODES: dict[str | None, dict[str, Any]] = {
    None: {},
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
    "max-autotune": {"autotune": True, "cuda_graphs": True},
}


@dataclass(frozen=True)
class _Options:
    approximate: bool = True
    library: bool = True
    report: Report | None = None
    cuda_graphs: bool = False
    autotune: bool = False


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph for `backend="fuser_mlir"`. The options are those of `_Options`."""
    chosen = _read_options(options or {}, mode)
    record_files()
    if is_compiling_ahead():
        return CompiledAhead.of(module, example_inputs, partial(_trace, chosen))
    return _trace(chosen, module, example_inputs)


@without_garbage_collection()
def _trace(
    chosen: _Options, module: GraphModule, example_inputs: Sequence[Any]
) -> Callable[..., Any]:
    seed_bodies(module)
    check_classes(module)
    replace_associative_scans(module)
    mark_writes(module)
    keep_interpolations(module)
    takes_gradients = any(node.target is torch.autograd.grad for node in module.graph.nodes)
    expand_attention(module, chosen.approximate and not takes_gradients, chosen.library)
    state = {position for position, value in enumerate(example_inputs) if _is_state(value)}
    # This pass of torch's serves only a graph that takes gradients itself, yet it refuses any
    # inference graph with a random op in a checkpoint.
    settings = {} if takes_gradients else {"remat_using_tags_for_fwd_loss_bwd_graph": False}
    with config.patch(settings):
        compiled = trace(
            module,
            example_inputs,
            partial(_compile, chosen),
            choices=(chosen.approximate, chosen.library),
            partition_fn=partial(partition, state, chosen.approximate),
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
    return guard_overlaps(compiled, module, example_inputs)


def _read_options(options: Mapping[str, Any], mode: str | None) -> _Options:
    if mode not in _MODES:
        known = ", ".join(filter(None, _MODES))
        raise FuserError(f"the backend has no mode {mode!r}: it takes {known}")
    kinds = {
        "approximate": bool,
        "library": bool,
        "cuda_graphs": bool,
        "autotune": bool,
        "report": Report,
    }
    for name, value in options.items():
        if name not in kinds:
            raise FuserError(f"the backend has no option {name!r}: it takes {', '.join(kinds)}")
        if not isinstance(value, kinds[name]):
            raise FuserError(f"the option {name} takes a {kinds[name].__name__}, not {value!r}")
    return _Options(**{**_MODES[mode], **options})


def _is_state(value: object) -> bool:
    """Returns whether an input is a buffer or data, which a program may overwrite at any time."""
    return isinstance(value, Tensor) and not (value.requires_grad or isinstance(value, Parameter))


@without_garbage_collection()
def _compile(options: _Options, kind: str, module: GraphModule) -> Boxed:
    if kind == "forward":
        _decline_donated_buffers()
    graph = Graph()  # a copy, since torch keeps the backward graph
    graph.output(graph.graph_copy(module.graph, {}))
    if kind in ("inference", "body"):
        use_channels_last(graph)
        expose_windows(graph)
        pad_products(graph)
        simplify(graph)
    if kind == "inference":
        if options.approximate:
            keep_chains(graph)
        write_parts_in_place(graph)
    for node in filter(is_product, graph.nodes):
        node.meta["is_generated"] = not options.library
    check_divisors(graph)
    symbols = bind_symbols(graph)
    refused = refusals(graph, symbols)
    refused |= dict.fromkeys(add_seeds(graph, refused), "it seeds the fusions' random ops")
    attributes, callers = compile_bodies(module, graph, partial(_compile, options, "body"))
    refused |= dict.fromkeys(callers, "it calls a body, which is compiled by itself")
    mark_roundings(graph, refused)
    steps = plan_steps(graph, refused, symbols)

    of_fusions = FusionOptions(options.approximate, options.autotune)
    distinct: dict[object, FusedCall] = {}
    calls: dict[int, FusedCall] = {}
    for position, step in enumerate(steps):
        if isinstance(step, Region):
            if (key := structure_of(step)) not in distinct:
                distinct[key] = fused_call(step, f"fusion{len(distinct)}", of_fusions)
            calls[position] = distinct[key]
    steps, joined = join_calls(steps, calls)
    on_gpus = (call for call in dict.fromkeys(joined.values()) if call.region.device.type == "cuda")
    start_compiles(call.compilation() for call in on_gpus)

    host = host_function(attributes, graph, steps, joined)
    devices = [call.region.device for call in calls.values() if call.region.device.type == "cuda"]
    between, notes = list[tuple[Step, str]](), list[str]()
    if is_captured := options.cuda_graphs and kind != "body" and bool(devices):
        host, between = capture_stretches(host, devices[0], _visible_outputs(kind), notes)
    for report in open_reports(options.report):
        summary = summarize(kind, list(calls.values()), refused, host.code, between, notes)
        report.graphs.append(summary)
    return host.forward if is_captured else prepared(host)


def _visible_outputs(kind: str) -> int | None:
    """A forward graph's further outputs are what it saves for the backward pass."""
    context = TracingContext.try_get()
    metadata = context and context.fw_metadata
    return metadata.num_forward if metadata and kind == "forward" else None


def _decline_donated_buffers() -> None:
    """Tells AOTAutograd that no saved tensor is donated.

    No fusion overwrites a saved tensor, so torch need not forbid `retain_graph`.
    """
    context = TracingContext.try_get()
    if context and context.fw_metadata and context.fw_metadata.bw_donated_idxs:
        context.fw_metadata.bw_donated_idxs.clear()
