"""Defines the measurements on the GPU. Each yields the figures of one row as it gets them."""

import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy import check, check_against_eager
from benchmarks.attention import ATTENTION
from benchmarks.awkward import AWKWARD
from benchmarks.gallery import GALLERY
from benchmarks.more_attention import MORE_ATTENTION
from benchmarks.more_products import MORE_PRODUCTS
from benchmarks.more_programs import MORE_PROGRAMS
from benchmarks.plain_products import PLAIN
from benchmarks.products import DECODE, PRODUCTS
from benchmarks.programs import PROGRAMS, Program
from benchmarks.sweep import SWEEP
from benchmarks.systems import Call, System
from benchmarks.timing import (
    CALLS,
    ROUNDS,
    Rotation,
    device_time,
    finished,
    host_time,
    replay_time,
)
from benchmarks.workloads import WORKLOADS, Shape, Workload

Figures = Iterator[dict[str, Any]]

SUITES = {"headline": WORKLOADS, "sweep": SWEEP, "awkward": AWKWARD}
PROGRAM_SUITES = {
    "programs": PROGRAMS,
    "more_programs": MORE_PROGRAMS,
    "products": PRODUCTS,
    "decode": DECODE,
    "more_products": MORE_PRODUCTS,
    "plain": PLAIN,
    "attention": ATTENTION,
    "gallery": GALLERY,
    "more_attention": MORE_ATTENTION,
}
_ROTATED_BYTES = 400e6  # several times the L2 cache
_WIDTH = 4096
_SMALL = WORKLOADS["rmsnorm"], (8, _WIDTH)


def bandwidth(system: System) -> Figures:
    """Measures the bandwidth of a 1 GiB device copy, which sets the memory floor."""
    source = torch.empty(1 << 28, device="cuda").normal_()
    copy = device_time(Rotation(torch.clone, [[source]]))
    yield {"device": torch.cuda.get_device_name(), "gb_per_s": 2 * source.nbytes / copy.us / 1e3}


def start_profiler(system: System) -> Figures:
    """Traces a call, since a process's first trace is slow to start."""
    device_time(Rotation(torch.neg, [[torch.zeros(1, device="cuda")]]))
    yield {}


def first_call(system: System, suite: str, workload: str, shape: Shape | None = None) -> Figures:
    """Compiles a fusion or, with no shape, a program. The worker keeps what it has compiled."""
    if shape:
        yield {"first_call_s": _first_call(system, SUITES[suite][workload], shape)[1]}
    else:
        case, (call, repack) = PROGRAM_SUITES[suite][workload], _program(system, suite, workload)
        call, inputs = _training(call, []) if case.trains else call, repack(*_program_inputs(case))
        yield {"first_call_s": _seconds(call, inputs)}


def kernels(system: System, suite: str, workload: str, shape: Shape) -> Figures:
    """Times a fusion."""
    fusion = SUITES[suite][workload]
    inputs, call = _inputs(fusion, shape), _fusion(system, fusion, shape)
    first, size = finished(call(*system.native(inputs))), sum(x.nbytes for x in inputs)
    read = fusion.bytes_read(*shape) if fusion.bytes_read else size
    yield {"bytes": read + sum(x.nbytes for x in first)}

    count = min(max(1, int(_ROTATED_BYTES / size)), ROUNDS * CALLS - 1)
    sets = [system.native(x) for x in (inputs, *(_inputs(fusion, shape) for _ in range(count)))]
    rotation = Rotation(call, sets)
    timing, late = device_time(rotation), finished(rotation.results[0])
    repeats = all(map(torch.equal, first, late))
    for outputs in [first] if repeats else [first, late]:
        check(outputs, fusion, inputs)
    yield {**timing._asdict(), "same_bits": repeats}

    if system.runs_on_torch:
        yield {"extra_bytes": _extra_bytes(call, inputs)}
        if timing.launches > 1:
            yield {"replay_us": replay_time(rotation)}


def program(system: System, suite: str, workload: str) -> Figures:
    """Times a plain PyTorch function."""
    case, (call, repack) = PROGRAM_SUITES[suite][workload], _program(system, suite, workload)
    torch.manual_seed(0)
    function, inputs, gradients = case.function, _program_inputs(case), list[torch.Tensor]()
    if case.trains:
        function, call = (_training(f, gradients) for f in (function, call))
    expected, outputs = finished(function(*inputs)), finished(call(*repack(*inputs)))
    yield {"bytes": (size := sum(x.nbytes for x in (*inputs, *gradients, *expected)))}
    check_against_eager(outputs, expected)
    sets = [inputs, *(_program_inputs(case) for _ in range(1 + int(_ROTATED_BYTES / size)))]
    yield device_time(Rotation(call, [repack(*each) for each in sets]))._asdict()


@cache
def _program(system: System, suite: str, workload: str) -> tuple[Call, Call]:
    return system.program(PROGRAM_SUITES[suite][workload], library=suite != "plain")


def _program_inputs(case: Program) -> list[torch.Tensor]:
    with torch.device("cuda"):
        return [
            x.requires_grad_(case.trains and x.is_floating_point() and n not in case.constants)
            for n, x in enumerate(case.inputs())
        ]


def _training(call: Call, gradients: list[torch.Tensor]) -> Call:
    """Adds the backward pass. The first call draws the output's gradient, if there is none."""

    def step(*inputs: Any) -> list[torch.Tensor]:
        output = call(*inputs)
        if not gradients:
            gradients.append(torch.randn_like(output))
        sources = [x for x in inputs if getattr(x, "requires_grad", False)]
        return [output.detach(), *torch.autograd.grad(output, sources, gradients)]

    return step


def call_overhead(system: System) -> Figures:
    call = _fusion(system, *_SMALL)
    yield {"us": host_time(call, system.native(_inputs(*_SMALL)))}


def op_overhead(system: System) -> Figures:
    """Times the host's part in a small RMS norm: with no gradient, and with its backward pass."""
    call, inputs = _program(system, "gallery", "rms_norm")[0], _inputs(*_SMALL)
    yield {"us": host_time(call, inputs)}
    inputs = [x.requires_grad_() for x in inputs]
    yield {"training_us": host_time(_training(call, []), inputs, calls=400)}


def warm_start(system: System) -> Figures:
    """Times a new process's first call, with the disk cache that `call_overhead` has filled."""
    yield {"first_call_s": _first_call(system, *_SMALL)[1]}


def row_counts(system: System, workload: str) -> Figures:
    """Counts the compiles of one fusion for 1,000 row counts, log-spaced from 1 to 65,536."""
    define, *shapes = ANY_ROWS[workload]
    x, *others = (torch.randn(s, device="cuda").bfloat16() for s in [(65536, _WIDTH), *shapes])
    fd, compiles = define(system.api, _WIDTH), 1
    fd.execute([x[:1], *others])
    for rows in np.geomspace(1, 65536, 1000).round().astype(int).tolist():
        compiles += not fd.fec.is_compiled([x[:rows], *others])
        fd.execute([x[:rows], *others])
    torch.cuda.synchronize()
    yield {"compiles": compiles}


def layer_norm(api: Any, width: int) -> Any:
    """Defines a layer norm in bf16, for any number of rows."""
    with api.FusionDefinition() as fd:
        ops, types = fd.ops, api.DataType
        x, weight, bias = (
            ops.cast(fd.define_tensor(shape, True, types.BFloat16), types.Float)
            for shape in ([-1, width], [width], [width])
        )
        variance, mean = ops.var_mean(x, [1], 0, True)
        y = ops.mul(ops.sub(x, mean), ops.rsqrt(ops.add(variance, 1e-5)))
        fd.add_output(ops.cast(ops.add(ops.mul(y, weight), bias), types.BFloat16))
    return fd


def linear_gelu(api: Any, width: int) -> Any:
    """Defines a square linear layer with a GELU in bf16, for any number of rows."""
    with api.FusionDefinition() as fd:
        ops, types = fd.ops, api.DataType
        shapes = [-1, width], [width, width], [width]
        y = ops.linear(*(fd.define_tensor(shape, True, types.BFloat16) for shape in shapes))
        fd.add_output(ops.cast(ops.gelu(ops.cast(y, types.Float)), types.BFloat16))
    return fd


ANY_ROWS: dict[str, tuple[Any, ...]] = {
    "layer_norm": (layer_norm, (_WIDTH,), (_WIDTH,)),
    "linear_gelu": (linear_gelu, (_WIDTH, _WIDTH), (_WIDTH,)),
}
"""Each has its definition, and the shapes of the inputs after the first."""


def _inputs(workload: Workload, shape: Shape) -> list[torch.Tensor]:
    with torch.device("cuda"):
        return workload.inputs(*shape)


def _fusion(system: System, workload: Workload, shape: Shape) -> Call:
    return _first_call(system, workload, shape)[0]


@cache
def _first_call(system: System, workload: Workload, shape: Shape) -> tuple[Call, float]:
    """Returns the compiled function, and the seconds that its definition and a call took."""
    inputs = _inputs(workload, shape)
    arguments, start = system.native(inputs), time.perf_counter()
    call = system.prepare(workload, inputs)
    return call, time.perf_counter() - start + _seconds(call, arguments)


def _seconds(call: Call, arguments: Sequence[Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    finished(call(*arguments))
    return time.perf_counter() - start


def _extra_bytes(call: Call, inputs: Sequence[torch.Tensor]) -> int:
    """Returns the most device memory that a call holds beyond its results."""
    torch.cuda.reset_peak_memory_stats()
    outputs = call(*inputs)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    finished(outputs)
    return extra
