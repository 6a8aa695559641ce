"""What `fd.explain` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.explanation.page import as_page
from fuser_mlir.explanation.records import Findings
from fuser_mlir.explanation.text import as_text


@dataclass(frozen=True, repr=False)
class Explanation(Findings):
    """How a fusion runs for some inputs, and why. It prints as text."""

    _lower: Callable[[], ModuleOp] = field(compare=False)

    def __repr__(self) -> str:
        return as_text(self)

    def to_html(self) -> str:
        """One self-contained page, which adds the axis transforms, each pass's IR and the CUDA."""
        return as_page(self, self._lower)
