"""Checks the rules that one tensor's domains obey, whatever the ops around it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterDomain,
    Merge,
    Resize,
    RowTransform,
    Skew,
    Split,
    Swizzle,
    history,
)
from fuser_mlir.domain.axes.tensor_domain import (
    DEVICE_TYPES,
    INSTRUCTION_TYPES,
    LAUNCH_TYPES,
    VECTOR_TYPES,
    ParallelType,
    TensorDomain,
    dense,
    uncovered,
)
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.conditions import Condition, at_most, equal
from fuser_mlir.errors import ScheduleError

MAX_VECTOR_LANES = 64
MAX_BUFFERS = 32
_UNROLLED_TYPES = (*VECTOR_TYPES, ParallelType.UNROLL, ParallelType.MATRIX, *INSTRUCTION_TYPES)


@by_identity
def verify_domain(domain: TensorDomain) -> None:
    """Raises `ScheduleError`, naming the axis, for the first rule that is broken."""
    verify_cover(domain, domain.loop, domain.logical, "loop")
    if domain.allocation is not None:
        verify_cover(domain, domain.allocation, domain.logical, "allocation")
    for axis in history((*domain.loop, *domain.memory_order)):
        if problem := _transform_problem(axis):
            raise ScheduleError(f"axis {axis}: {problem}")
    for condition, problem in size_rules(domain):
        if condition.constant is False:
            raise ScheduleError(problem)
    if domain.root is not None:
        _verify_root(domain)
    _verify_contiguity(domain)
    _verify_parallel_types(domain)
    if not 0 <= domain.inline <= len(domain.loop):
        raise ScheduleError(f"the inline position {domain.inline} is outside the loop domain")
    if not 1 <= domain.buffers <= MAX_BUFFERS:
        raise ScheduleError(f"cannot keep {domain.buffers} circular buffers")


def verify_cover(
    domain: TensorDomain, axes: Sequence[IterDomain], whole: Sequence[Base], name: str
) -> None:
    ancestry = history(axes)
    # The two parts of a split consume their source once between them.
    transforms = {axis.parts[0] if isinstance(axis, Split) else axis for axis in ancestry}
    uses = Counter([*axes, *(source for axis in transforms for source in axis.inputs)])
    for axis in ancestry:
        if uses[axis] > 1:
            raise ScheduleError(f"the {name} domain {domain.show(axes)} covers axis {axis} twice")
        if isinstance(axis, RowTransform) and set(history([axis.row])) & set(axis.inputs):
            raise ScheduleError(f"axis {axis} moves by a row that derives from itself")
    for axis in uncovered(axes, whole):
        if not axis.is_broadcast:
            raise ScheduleError(f"the {name} domain {domain.show(axes)} leaves out axis {axis}")


def size_rules(domain: TensorDomain) -> Iterator[tuple[Condition, str]]:
    """Yields each condition that the transforms put on run-time sizes, with its error message."""
    loop_and_layout = history((*domain.loop, *domain.memory_order))
    rfactored = history(a for a in domain.root.logical if a is not None) if domain.root else ()
    for axis in (*loop_and_layout, *(a for a in rfactored if isinstance(a, Split))):
        for condition, problem in _size_rules(axis):
            yield condition, f"axis {axis}: {problem}"


def _size_rules(axis: IterDomain) -> Iterator[tuple[Condition, str]]:
    match axis:
        case Split():
            yield at_most(1, axis.factor), "split factors must be positive"
            if axis.quotient is not None:
                whole = equal(axis.quotient * axis.factor, axis.source.extent)
                yield whole, "the parts of the split do not make up its source"
        case Resize():
            for width in (axis.left, axis.right):
                yield at_most(0, width), "a loop or allocation axis can be padded but not sliced"


def _transform_problem(axis: IterDomain) -> str | None:
    match axis:
        case Merge() if axis.outer.is_reduction != axis.inner.is_reduction:
            return "a reduction axis merges only with another"
        case Resize() if axis.is_reduction:
            return "a reduction axis cannot be resized"
        case Swizzle() if (axis.extent.constant or 0).bit_count() != 1:
            return "a swizzled extent must be a constant power of two"
        case RowTransform() if axis.row.is_reduction and not axis.is_reduction:
            return "only a reduction axis can move by a row that is reduced"
        case Skew() if axis.width < 1:
            return "the width of a skew must be positive"
    return None


def _verify_root(domain: TensorDomain) -> None:
    assert domain.root is not None
    derived = [axis for axis in domain.root.logical if axis is not None]
    if len(derived) != len(domain.logical):
        raise ScheduleError("the root domain must derive every logical axis")
    verify_cover(domain, derived, domain.root.axes, "logical")
    for source, axis in zip(derived, domain.logical, strict=True):
        if (source.extent - axis.size).constant:
            raise ScheduleError(
                f"axis {axis} derives from the root with the extent {source.extent}"
            )


def _verify_contiguity(domain: TensorDomain) -> None:
    axes = domain.memory_order
    if len(domain.contiguity) != len(axes):
        raise ScheduleError(
            f"{len(domain.contiguity)} contiguity flags for the axes {domain.show(axes)}"
        )
    for axis, flag, stored in zip(axes, domain.contiguity, dense(axes), strict=True):
        if (flag is None) != (stored is None):
            raise ScheduleError(
                f"axis {axis}: the contiguity flag is n exactly for broadcast and reduction axes"
            )


def _verify_parallel_types(domain: TensorDomain) -> None:
    taken: set[ParallelType] = set()
    for position, axis in enumerate(domain.loop):
        kind = domain.parallel_type(axis)
        where = f"axis {position} of {domain.show(domain.loop)}"
        if kind in LAUNCH_TYPES or (kind in DEVICE_TYPES and not axis.is_reduction):
            if kind in taken:
                raise ScheduleError(f"{where}: {kind.value} is bound twice")
            taken.add(kind)
        if kind in _UNROLLED_TYPES and axis.extent.constant is None:
            raise ScheduleError(f"{where}: {kind.value} needs a constant extent")
        if kind is ParallelType.MATRIX:
            inner = (a for a in domain.loop[position:] if not a.is_broadcast)
            if not {*map(domain.parallel_type, inner)} <= {kind, *LAUNCH_TYPES}:
                raise ScheduleError(f"{where}: only Matrix loops may lie inside a Matrix loop")
        if kind in VECTOR_TYPES:
            if axis.extent.offset > MAX_VECTOR_LANES:
                raise ScheduleError(f"{where}: a vector has at most {MAX_VECTOR_LANES} lanes")
            for inner in domain.loop[position + 1 :]:
                if not inner.is_broadcast and domain.parallel_type(inner) not in LAUNCH_TYPES:
                    raise ScheduleError(f"{where}: no loop may lie inside a vectorized one")
