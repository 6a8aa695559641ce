"""Finds out why two segments are not one.

The segmenter keeps no reasons, which would cost every compile. It stops when no two connected
groups can merge, so putting its questions to two finished segments gets the answer that it got.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from xdsl.ir import SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.updates import are_epilogues
from fuser_mlir.dialects.fuser import (
    CollectiveOp,
    LibraryOp,
    ProductOp,
    ScatterIntoOp,
    SegmentSetOp,
    StandaloneOp,
    TensorOp,
    describe,
    type_of,
)
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.explanation.choices import worded_refusals
from fuser_mlir.explanation.sources import mention, with_origins
from fuser_mlir.explanation.wording import duration
from fuser_mlir.scheduling.common.scheduler import (
    MAX_RESHAPES,
    MAX_WORK,
    Candidate,
    Refusal,
    reshapes_in_a_row,
)
from fuser_mlir.scheduling.schedulers.in_place import InPlaceScheduler
from fuser_mlir.scheduling.schedulers.registry import ask_schedulers
from fuser_mlir.scheduling.schedulers.window import wasted_windows
from fuser_mlir.scheduling.segmentation.merge_costs import by_itself, slowdown
from fuser_mlir.target.device import Device


class Obstacle(NamedTuple):
    cause: str
    reason: str
    refusals: dict[str, str] = {}


class Segmentation:
    """Holds a fusion and its segments, which are numbered in the order of execution."""

    def __init__(
        self, whole: Subgraph, segments: Sequence[Subgraph], sizes: Sizes, device: Device
    ) -> None:
        self._whole, self._segments, self._sizes, self._device = whole, segments, sizes, device
        self._position = {op: number for number, op in enumerate(whole.ops)}
        writers = {
            value: number for number, other in enumerate(segments) for value in other.outputs
        }
        self._readers: dict[SSAValue, list[int]] = {}
        self.crossing: dict[tuple[int, int], list[SSAValue]] = {}
        """This maps a producer and a consumer to the tensors that pass between them."""
        for number, segment in enumerate(segments):
            for value in segment.inputs:
                self._readers.setdefault(value, []).append(number)
                if value in writers:
                    self.crossing.setdefault((writers[value], number), []).append(value)
        collectives = [
            number
            for number in range(len(segments))
            if isinstance(self._standalone(number), CollectiveOp)
        ]
        self._consumers: list[set[int]] = [set() for _ in segments]
        for producer, consumer in (*self.crossing, *pairwise(collectives)):
            self._consumers[producer].add(consumer)
        self._later: list[set[int]] = [set() for _ in segments]
        """For each segment, this has all the segments that depend on it, directly or not."""
        for number, consumers in reversed(list(enumerate(self._consumers))):
            self._later[number] = consumers.union(*(self._later[other] for other in consumers))

    def pairs(self) -> list[tuple[int, int]]:
        """Returns the pairs of segments that a user might expect to be a single kernel.

        They are connected, or run one after the other, or read the same tensor independently.
        """
        siblings = (
            (a, b)
            for value, readers in self._readers.items()
            for a, b in pairwise(number for number in readers if not self._standalone(number))
            if _has_several_elements(value) and b not in self._later[a]
        )
        found = {*self.crossing, *pairwise(range(len(self._segments))), *siblings}
        return sorted(found, key=lambda pair: (pair[1], -pair[0]))

    def obstacle(self, first: int, second: int) -> Obstacle:
        return next(self._obstacles(first, second))

    def _obstacles(self, first: int, second: int) -> Iterator[Obstacle]:
        """Yields the obstacles to a merge, first those that no other segmentation would remove."""
        crossing = self.crossing.get((first, second), [])
        for value in crossing:
            if isinstance(op := value.owner, SegmentSetOp):
                yield Obstacle("segment_set", f"the {mention(op)} asks for it")
            if isinstance(op, ScatterIntoOp):
                yield Obstacle(
                    "standalone", f"the {mention(op)} is whole only when its kernel ends"
                )
        for op in filter(None, map(self._standalone, (first, second))):
            yield _standalone_obstacle(op)
        if detour := [
            number for number in sorted(self._consumers[first]) if second in self._later[number]
        ]:
            yield Obstacle(
                "cycle",
                f"segment {detour[0]} needs segment {first} and must run before segment {second}, "
                "so joining them would make a cycle",
            )
        merged = Candidate(self._merged(first, second), self._sizes, self._device)
        if merged.fusion.updates and (problem := self._update_problem(first, second, merged)):
            yield Obstacle("in_place", problem)
        shared = set(self._segments[first].inputs).intersection(self._segments[second].inputs)
        if not crossing and not any(map(_has_several_elements, shared)):
            common = "only single values" if shared else "no tensor"
            yield Obstacle("unrelated", f"they share {common}, so joining them saves no traffic")
        if merged.is_too_large():
            yield Obstacle("limit", _excess(merged.fusion))
        if problem := wasted_windows(merged):
            yield Obstacle("windows", problem)
        best, _, refusals = ask_schedulers(merged)
        if best is None:
            worded = worded_refusals(refusals, merged)
            yield Obstacle("schedulers", "no scheduler takes both together", worded)
            return
        parts = (by_itself(self._segments[number], merged) for number in (first, second))
        if times := slowdown(merged, best.microseconds, parts):
            together, apart = (duration(time / 1e6) for time in times)
            sizes = "" if merged.is_static else ", at sizes typical of those that the plan serves"
            yield Obstacle(
                "cost", f"one kernel would take about {together}, and the two take {apart}{sizes}"
            )
        yield Obstacle(
            "untried",
            f"the {best.scheduler.name} scheduler would take both, but of the segments that read "
            "one tensor, the segmenter tries to join only a few",
        )

    def _standalone(self, number: int) -> TensorOp | None:
        ops = self._segments[number].output_ops
        alone = (op for op in ops if isinstance(op, StandaloneOp) and not isinstance(op, ProductOp))
        return next(alone, None)

    def _merged(self, *pair: int) -> Subgraph:
        ops = {op for number in pair for op in self._segments[number].ops}
        outputs = [
            value
            for op in sorted(ops, key=self._position.__getitem__)
            for value in op.results
            if any(value in self._segments[number].outputs for number in pair)
            and (value in self._whole.outputs or set(self._readers.get(value, ())) - set(pair))
        ]
        return Subgraph(sorted(ops, key=self._position.__getitem__), outputs)

    def _update_problem(self, first: int, second: int, merged: Candidate) -> str | None:
        if are_epilogues(merged.fusion.ops, self._whole):
            return None
        updates, merged_updates = self._whole.updates, merged.fusion.updates
        start = updates.index(merged_updates[0])
        subject = (
            f"the {mention(merged_updates[0])} overwrites {describe(merged_updates[0].target)}"
        )
        if others := (self._consumers[first] | self._consumers[second]) - {first, second}:
            return f"{subject}, which must wait until segment {min(others)} has run"
        if updates[start : start + len(merged_updates)] != merged_updates:
            return f"{subject}, and another update lies between the two in the fusion's order"
        for earlier in updates[:start]:
            if merged.fusion.uses(earlier.target):
                return f"{subject} after {describe(earlier.target)}, whose old values it needs"
        if isinstance(answer := InPlaceScheduler().propose(merged), Refusal):
            reason = with_origins(answer.reason, merged.fusion)
            return f"{subject}, and the in_place scheduler refuses both together: {reason}"
        return None


def _has_several_elements(value: SSAValue) -> bool:
    return not all(axis.is_broadcast for axis in type_of(value).visible)


def _standalone_obstacle(op: TensorOp) -> Obstacle:
    if isinstance(op, LibraryOp):
        reason = "is a library call, whose operands and results are in memory"
        return Obstacle("library", f"the {mention(op)} {reason}")
    reason = "sends tensors between devices, from memory to memory"
    return Obstacle("collective", f"the {mention(op)} {reason}")


def _excess(fusion: Subgraph) -> str:
    if (count := len(fusion.ops)) > MAX_WORK:
        return f"together they have {count} ops, and the limit for one kernel is {MAX_WORK}"
    if (count := reshapes_in_a_row(fusion.ops)) > MAX_RESHAPES:
        return f"together they have {count} reshapes in a row, and the limit is {MAX_RESHAPES}"
    return f"with what it would compute several times, one kernel would exceed {MAX_WORK} ops"
