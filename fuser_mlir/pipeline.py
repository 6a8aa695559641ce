"""Names the passes and groups them into pipelines, for the builder and the tools alike."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.size_symbols import verify_example
from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.program import consult_sizes, main_function, set_device
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.build_loops import BuildLoopsPass
from fuser_mlir.lowering.exchange.lower_exchanges import LowerReductionsPass
from fuser_mlir.lowering.gpu.to_gpu import ConvertToGpuPass
from fuser_mlir.lowering.passes.allocation import AllocateBuffersPass
from fuser_mlir.lowering.passes.async_copies import LowerAsyncCopiesPass
from fuser_mlir.lowering.passes.await_products import AwaitProductsPass
from fuser_mlir.lowering.passes.barriers import InsertBarriersPass
from fuser_mlir.lowering.passes.bulk_copies import LowerBulkCopiesPass
from fuser_mlir.lowering.passes.circular_buffers import CircularBuffersPass
from fuser_mlir.lowering.passes.flatten import FlattenIndicesPass
from fuser_mlir.lowering.passes.matrix_copies import LowerMatrixCopiesPass
from fuser_mlir.lowering.passes.narrow_buffers import KeepBuffersNarrowPass
from fuser_mlir.lowering.passes.predicates import SettlePredicatesPass
from fuser_mlir.lowering.passes.select_instructions import SelectInstructionsPass
from fuser_mlir.lowering.passes.specialize_warps import SpecializeWarpsPass
from fuser_mlir.lowering.passes.sweep_direction import AlternateSweepsPass
from fuser_mlir.lowering.passes.unswitch import UnswitchLoopsPass
from fuser_mlir.lowering.passes.vectorize import VectorizePass
from fuser_mlir.progress import Task, progress
from fuser_mlir.rewrites.apply_schedule import ApplySchedulePass
from fuser_mlir.rewrites.autodiff import DifferentiatePass
from fuser_mlir.rewrites.concretize import ConcretizePass
from fuser_mlir.rewrites.presegment import PRESEGMENT_PASSES
from fuser_mlir.rewrites.presegment.chain_products import ChainProductsPass
from fuser_mlir.rewrites.presegment.expand_attention import ExpandAttentionPass
from fuser_mlir.rewrites.presegment.narrow_products import NarrowProductsPass
from fuser_mlir.rewrites.presegment.relax_precision import RelaxPrecisionPass
from fuser_mlir.rewrites.presegment.share_reciprocals import ShareReciprocalsPass
from fuser_mlir.rewrites.presegment.shift_by_peaks import ShiftByPeaksPass
from fuser_mlir.rewrites.sharding import GLOBAL_PASSES, LocalizePass
from fuser_mlir.rewrites.share_functions import ShareKernelsPass, ShareSegmentsPass
from fuser_mlir.rewrites.specialize_extents import SpecializeExtentsPass
from fuser_mlir.rewrites.verify_schedule import VerifySchedulePass
from fuser_mlir.scheduling.auto_schedule import ApplyChoicesPass, ChooseSchedulesPass
from fuser_mlir.scheduling.segmentation.extraction import SegmentPass
from fuser_mlir.target.device import device_named


@dataclass(frozen=True)
class ConfigurePass(ModulePass):
    """Record example run-time sizes (sizes=M=16384,N=4096) and a device such as h100 or a100."""

    name = "configure"

    sizes: str = ""
    device: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.device:
            set_device(op, device_named(self.device))
        given = _parse_sizes(self.sizes)
        verify_example(main_function(op), given)
        with consult_sizes(op) as sizes:
            for name, value in given.items():
                if sizes.guards and sizes.example.get(name) != value:
                    raise FuserError(
                        f"{name} cannot change: passes have already relied on the sizes"
                    )
                sizes.example[name] = value


def _parse_sizes(text: str) -> dict[str, int]:
    """Parses sizes that are written as `M=16384,N=4096`."""
    sizes: dict[str, int] = {}
    for item in text.split(",") if text else ():
        if not (found := re.fullmatch(r"\s*(\w+)=(-?[0-9]{1,18})\s*", item)):
            raise FuserError(f"malformed size {item!r}: expected NAME=INTEGER")
        sizes[found[1]] = int(found[2])
    return sizes


@dataclass(frozen=True)
class Pipeline(ModulePass):
    def passes(self) -> Sequence[ModulePass]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for pass_ in self.passes():
            pass_.apply(ctx, op)


@dataclass(frozen=True)
class ShardPipeline(Pipeline):
    """Turn a fusion with a device mesh into what one of the devices runs (rank=0).

    Its passes leave a fusion without a mesh alone. After them no tensor has a device axis, so local
    kernels are those of an unsharded tensor of the local size.
    """

    name = "shard"

    rank: int = 0

    def passes(self) -> Sequence[ModulePass]:
        return [*(pass_() for pass_ in GLOBAL_PASSES), LocalizePass(self.rank)]


@dataclass(frozen=True)
class PresegmentPipeline(Pipeline):
    """Run all rewrites that come before segmentation. approximate=false keeps math accurate.

    None touches the ops of a function with a manual schedule.
    """

    name = "pre-segment"

    approximate: bool = True

    def passes(self) -> Sequence[ModulePass]:
        skipped = (
            ()
            if self.approximate
            else (
                ExpandAttentionPass,
                RelaxPrecisionPass,
                NarrowProductsPass,
                ShiftByPeaksPass,
                ChainProductsPass,
                ShareReciprocalsPass,
            )
        )
        return [pass_() for pass_ in PRESEGMENT_PASSES if pass_ not in skipped]


@dataclass(frozen=True)
class AutoSchedulePipeline(Pipeline):
    """Schedule each segment with the cheapest parameters that a scheduler proposes."""

    name = "auto-schedule"

    def passes(self) -> Sequence[ModulePass]:
        return [ChooseSchedulesPass(), ApplyChoicesPass()]


@dataclass(frozen=True)
class LowerPipeline(Pipeline):
    """Lower scheduled segments to gpu kernels."""

    name = "lower"

    def passes(self) -> Sequence[ModulePass]:
        return [
            BuildLoopsPass(),
            ShareKernelsPass(),
            SettlePredicatesPass(),
            InsertBarriersPass(),
            SpecializeWarpsPass(),
            CircularBuffersPass(),
            AllocateBuffersPass(),
            FlattenIndicesPass(),
            UnswitchLoopsPass(),
            LowerBulkCopiesPass(),
            KeepBuffersNarrowPass(),
            SelectInstructionsPass(),
            AwaitProductsPass(),
            LowerReductionsPass(),
            LowerMatrixCopiesPass(),
            VectorizePass(),
            LowerAsyncCopiesPass(),
            AlternateSweepsPass(),
            ConvertToGpuPass(),
        ]


@dataclass(frozen=True)
class FuserPipeline(Pipeline):
    """Run the whole compiler. It takes the options of configure, shard and pre-segment."""

    name = "fuser-pipeline"

    sizes: str = ""
    device: str = ""
    approximate: bool = True
    rank: int = 0

    def passes(self) -> Sequence[ModulePass]:
        return [
            ConfigurePass(self.sizes, self.device),
            ApplySchedulePass(),
            ConcretizePass(),
            VerifySchedulePass(),
            ShardPipeline(self.rank),
            PresegmentPipeline(self.approximate),
            SegmentPass(),
            ShareSegmentsPass(),
            AutoSchedulePipeline(),
            LowerPipeline(),
        ]


@dataclass(frozen=True)
class SpecializingPipeline(FuserPipeline):
    """Run the whole compiler on array code, whose extents are all left to run time."""

    def passes(self) -> Sequence[ModulePass]:
        configure, *others = super().passes()
        return [configure, SpecializeExtentsPass(), *others]


def _with_members(root: ModulePass) -> Iterator[ModulePass]:
    yield root
    for member in root.passes() if isinstance(root, Pipeline) else ():
        yield from _with_members(member)


PASSES = {
    p.name: type(p)
    for p in (DifferentiatePass(), SpecializeExtentsPass(), *_with_members(FuserPipeline()))
}


def flatten(passes: Sequence[ModulePass]) -> list[ModulePass]:
    """Expands each pipeline into the passes that it consists of."""
    return [p for root in passes for p in _with_members(root) if not isinstance(p, Pipeline)]


PassWatcher = Callable[[str, ModuleOp], AbstractContextManager[object]]
"""A watcher takes a pass's name and its module, and returns a context for the pass to run in."""
_WATCHERS: ContextVar[tuple[PassWatcher, ...]] = ContextVar("pass_watchers", default=())


@contextmanager
def watching_passes(watcher: PassWatcher) -> Iterator[None]:
    """Shows the watcher each pass that this thread runs within the block."""
    token = _WATCHERS.set((*_WATCHERS.get(), watcher))
    try:
        yield
    finally:
        _WATCHERS.reset(token)


@contextmanager
def pass_progress(title: str) -> Iterator[Task]:
    """Opens a progress task that shows the name of the running pass."""
    with progress(title) as task:

        def note(name: str, module: ModuleOp) -> AbstractContextManager[object]:
            task.detail = name
            return nullcontext()

        with watching_passes(note):
            yield task


def run_passes(module: ModuleOp, passes: Sequence[ModulePass], verify: bool = False) -> None:
    context = Context()
    for pass_ in flatten(passes):
        with ExitStack() as watched:
            for watcher in _WATCHERS.get():
                watched.enter_context(watcher(pass_.name, module))
            pass_.apply(context, module)
        if verify:
            verify_module(module)
