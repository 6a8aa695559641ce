"""Defines the errors that users see, and the places in their source that those point at."""

from typing import NamedTuple


class Location(NamedTuple):
    """Names a place in an `.mlir` file or in the Python script that built a fusion.

    With a line of 0, `file` names something that has no lines, such as a module of a model.
    """

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class FuserError(RuntimeError):
    """Reports an invalid fusion, schedule or input. The process stays usable."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: error: {self.message}" if self.location else self.message


class ScheduleError(FuserError):
    """Reports a schedule that cannot be applied, lowered or launched."""


class IndexSite(NamedTuple):
    """Identifies an op that takes indices from a tensor, by its spelling and its location."""

    op: str
    location: Location | None = None

    def out_of_range(self, index: int, size: int) -> FuserError:
        problem = f"the index {index} is out of range for an axis of size {size}"
        return FuserError(f"{self.op}: {problem}", self.location)
