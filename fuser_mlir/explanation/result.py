"""Defines the class that `fd.explain` returns."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.explanation.page import as_page
from fuser_mlir.explanation.records import Findings
from fuser_mlir.explanation.text import as_text


@dataclass(frozen=True, repr=False)
class Explanation(Findings):
    """Tells how a fusion runs for some inputs, and why. It prints as text."""

    lower: InitVar[Callable[[], ModuleOp]]

    def __post_init__(self, lower: Callable[[], ModuleOp]) -> None:
        vars(self)["_lower"] = lower  # no field, so that `asdict` gives plain data

    def __repr__(self) -> str:
        return as_text(self)

    def to_html(self) -> str:
        """Returns one page that loads nothing. It quotes the fusion's source lines and paths.

        The page starts with the time against the memory floor, and with the boundary that the most
        bytes cross. Then come the graph of the segments, all that the text says of each segment,
        each tensor's tree of axis transforms, the IR after each pass, and the CUDA. The arrow keys
        step through the passes.
        """
        return as_page(self, vars(self)["_lower"])
