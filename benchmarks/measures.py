"""Defines the measurements on the GPU. Each yields the figures of one row as it gets them."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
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
from benchmarks.programs import PROGRAMS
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


def nothing(system: System) -> Figures:
    """Measures nothing, so it fails only if the system cannot start."""
    yield {}


def bandwidth(system: System) -> Figures:
    """Measures the bandwidth of a 1 GiB device copy, which sets the memory floor."""
    yield _copy_figures()


@cache
def _copy_figures() -> dict[str, Any]:
    source = torch.empty(1 << 28, device="cuda").normal_()
    copy = device_time(Rotation(torch.clone, [[source]]))
    return {"device": torch.cuda.get_device_name(), "gb_per_s": 2 * source.nbytes / copy.us / 1e3}


def kernels(system: System, suite: str, workload: str, shape: Shape) -> Figures:
    """Times a fusion. The row has its own bandwidth, so a suite may come from another card."""
    yield from bandwidth(system)
    fusion = SUITES[suite][workload]
    inputs = _inputs(fusion, shape)
    call, first, seconds = _first_call(system, fusion, inputs)
    size = sum(x.nbytes for x in inputs)
    read = fusion.bytes_read(*shape) if fusion.bytes_read else size
    yield {"first_call_s": seconds, "bytes": read + sum(x.nbytes for x in first)}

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
    """Times a plain PyTorch function. The row has its own bandwidth, for its floor."""
    case = PROGRAM_SUITES[suite][workload]
    function, make_inputs, trains, *_ = case

    def fresh() -> list[torch.Tensor]:
        with torch.device("cuda"):
            return [
                x.requires_grad_(trains and x.is_floating_point() and n not in case.constants)
                for n, x in enumerate(make_inputs())
            ]

    yield from bandwidth(system)
    system.forget()
    torch.manual_seed(0)
    inputs, (call, repack) = fresh(), system.program(case, library=suite != "plain")
    gradients = [torch.randn_like(function(*inputs))] if trains else []
    if trains:
        function, call = (partial(_with_gradients, f, gradients) for f in (function, call))
    expected, start = finished(function(*inputs)), system.turns.clock()
    outputs = finished(call(*repack(*inputs)))
    size = sum(x.nbytes for x in (*inputs, *gradients, *expected))
    yield {"first_call_s": system.turns.clock() - start, "bytes": size}
    check_against_eager(outputs, expected)
    sets = [inputs, *(fresh() for _ in range(1 + int(_ROTATED_BYTES / size)))]
    yield device_time(Rotation(call, [repack(*each) for each in sets]))._asdict()


def _with_gradients(call: Call, gradients: list[torch.Tensor], *inputs: torch.Tensor) -> Any:
    output = call(*inputs)
    sources = [x for x in inputs if getattr(x, "requires_grad", False)]
    return [output.detach(), *torch.autograd.grad(output, sources, gradients)]


def call_overhead(system: System) -> Figures:
    inputs = _inputs(WORKLOADS["rmsnorm"], (8, 4096))
    call, _, seconds = _first_call(system, WORKLOADS["rmsnorm"], inputs)
    yield {"first_call_s": seconds, "us": host_time(call, system.native(inputs))}


def op_overhead(system: System) -> Figures:
    """Times the host's part in a small RMS norm: with no gradient, and with its backward pass."""
    system.forget()
    call, inputs = (
        system.compiled(GALLERY["rms_norm"].function),
        _inputs(WORKLOADS["rmsnorm"], (8, 4096)),
    )
    yield {"us": host_time(call, inputs)}
    step = partial(_with_gradients, call, [torch.randn_like(inputs[0])])
    yield {"training_us": host_time(step, [x.requires_grad_() for x in inputs], calls=400)}


def warm_start(system: System) -> Figures:
    """Times a new process's first call, with the disk cache that `call_overhead` has filled."""
    inputs = _inputs(WORKLOADS["rmsnorm"], (8, 4096))
    _, outputs, seconds = _first_call(system, WORKLOADS["rmsnorm"], inputs)
    check(outputs, WORKLOADS["rmsnorm"], inputs)
    yield {"first_call_s": seconds}


def row_counts(system: System) -> Figures:
    """Counts the compiles of one layer norm for 1,000 row counts, log-spaced from 1 to 65,536."""
    x, weight, bias = _inputs(WORKLOADS["layernorm"], (65536, 4096))
    fd = layer_norm(system.api, 4096)
    fd.execute([x[:1], weight, bias])
    compiles = 1
    for rows in np.geomspace(1, 65536, 1000).round().astype(int).tolist():
        compiles += not fd.fec.is_compiled([x[:rows], weight, bias])
        fd.execute([x[:rows], weight, bias])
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


def _inputs(workload: Workload, shape: Shape) -> list[torch.Tensor]:
    with torch.device("cuda"):
        return workload.inputs(*shape)


def _first_call(
    system: System, workload: Workload, inputs: Sequence[torch.Tensor]
) -> tuple[Call, list[torch.Tensor], float]:
    """Returns the compiled function, its results, and the seconds that both took."""
    system.forget()
    arguments = system.native(inputs)
    torch.cuda.synchronize()
    start = system.turns.clock()
    call = system.prepare(workload, inputs)
    outputs = finished(call(*arguments))
    return call, outputs, system.turns.clock() - start


def _extra_bytes(call: Call, inputs: Sequence[torch.Tensor]) -> int:
    """Returns the most device memory that a call holds beyond its results."""
    torch.cuda.reset_peak_memory_stats()
    outputs = call(*inputs)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    finished(outputs)
    return extra
