"""Runs the passes of `fuser-opt`, and prints what its options ask for between them."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.pipeline import pass_progress, run_passes
from fuser_mlir.progress import say
from fuser_mlir.tools.stages import check_stage


@dataclass
class PassRunner:
    passes: Sequence[ModulePass]
    show: Callable[[ModuleOp], str]
    prints_all: bool
    prints_changes: bool
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def run(self, module: ModuleOp) -> None:
        before = self.show(module) if self.prints_changes else None
        with pass_progress("compiling"):
            for pass_ in self.passes:
                check_stage(pass_.name, module)
                start = time.perf_counter()
                run_passes(module, [pass_])
                self.seconds[pass_.name] += time.perf_counter() - start
                verify_module(module)
                if (self.prints_all or self.prints_changes) and (
                    text := self.show(module)
                ) != before:
                    say(f"// after {pass_.name}\n{text}", file=sys.stderr)
                    before = text if self.prints_changes else None

    def timing(self) -> str:
        """Lists the passes that have run, the slowest first."""
        total = sum(self.seconds.values())
        rows = [*sorted(self.seconds.items(), key=lambda row: -row[1]), ("total", total)]
        return "\n".join(f"{s:9.4f} s {s / (total or 1):6.1%}  {name}" for name, s in rows)
