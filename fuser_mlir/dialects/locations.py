"""Puts source locations on ops, and makes errors point at them."""

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import Block, Operation, SSAValue

from fuser_mlir.dialects.fuser import describe
from fuser_mlir.dialects.syntax.attributes import Site
from fuser_mlir.errors import FuserError, IndexSite, Location, ScheduleError


def set_location(op: Operation, place: Location) -> None:
    op.location = FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(place.column))


def location_of(subject: Operation | SSAValue) -> Location | None:
    """Returns where the op came from or, failing that, the nearest op around it."""
    owner = subject.owner if isinstance(subject, SSAValue) else subject
    op = owner.parent_op() if isinstance(owner, Block) else owner
    while op is not None:
        if isinstance(place := op.location, FileLineColLoc):
            return Location(place.filename.data, place.line.data, place.column.data)
        op = op.parent_op()
    return None


def index_site(op: Operation) -> IndexSite:
    """Returns what an op's bad index is reported as. Without a `site`, that is the op's name."""
    site = op.properties.get("site")
    return site.data if isinstance(site, Site) else IndexSite(op.name)


def schedule_error(tensor: SSAValue, problem: str) -> ScheduleError:
    return ScheduleError(f"{describe(tensor)}: {problem}", location_of(tensor))


class blame:
    """Gives errors that have no place yet that of an op, or the name and place of a tensor."""

    def __init__(self, subject: Operation | SSAValue) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FuserError) and error.location is None:
            subject = self._subject
            error.location = location_of(subject)
            if isinstance(subject, SSAValue) and not error.message.startswith(describe(subject)):
                error.message = f"{describe(subject)}: {error.message}"
