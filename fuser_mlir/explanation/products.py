"""Finds out why a segment's matrix products went to the library, or to a generated kernel."""

from fuser_mlir.analysis.library_use import library_obstacle
from fuser_mlir.analysis.product_rates import is_on_tensor_cores, slowdown_of
from fuser_mlir.dialects.fuser import LibraryProductOp
from fuser_mlir.explanation.records import Products
from fuser_mlir.scheduling.common.scheduler import Candidate
from fuser_mlir.scheduling.common.workload import elements
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from fuser_mlir.scheduling.schedulers.registry import Answers, ask_schedulers
from fuser_mlir.scheduling.schedulers.standalone import LibraryScheduler
from fuser_mlir.scheduling.segmentation.segmenter import segment

_PEAK_FLOPS, _OTHER_PEAK_FLOPS = {80: 2048, 90: 4096, 100: 8192}, 1024
"""A multiprocessor can do this many on 16-bit floats in a cycle, by compute capability."""


def compare_products(candidate: Candidate, answers: Answers) -> Products | None:
    if not (products := candidate.fusion.products):
        return None
    flops = sum(2 * elements(op.type.logical, candidate) * slowdown_of(op) for op in products)
    kernels = [
        p.microseconds / 1e6 for p in answers.proposals if p.scheduler.name != LibraryScheduler.name
    ]
    device = candidate.device
    per_cycle = _PEAK_FLOPS.get(device.arch, _OTHER_PEAK_FLOPS)
    return Products(
        library=_with_the_library(candidate),
        kernel=min(kernels) if kernels else answers.refusals[BlockProductScheduler.name],
        at_peak=flops / (per_cycle * device.multiprocessors * device.megahertz * 1e6),
        on_tensor_cores=all(map(is_on_tensor_cores, products)),
    )


def _with_the_library(candidate: Candidate) -> float | str:
    """Divides the segment anew, as if no kernel could take its products."""
    fusion, sizes, device = candidate.fusion, candidate.sizes, candidate.device
    products = [op for op in fusion.products if isinstance(op, LibraryProductOp)]
    if len(products) < len(fusion.products):
        return "it has no call for such a sum"
    if obstacle := next(filter(None, (library_obstacle(op, device) for op in products)), None):
        return obstacle
    unmarked = [op for op in products if not op.called]
    try:
        for op in unmarked:
            op.update(called=True)
        parts = [Candidate(part, sizes, device) for part in segment(fusion, sizes, device)]
        choices = [ask_schedulers(part).best for part in parts]
    finally:
        for op in unmarked:
            op.update(called=None)
    times = [choice.microseconds for choice in choices if choice]
    return sum(times) / 1e6 if len(times) == len(parts) else "it cannot take these operands"
