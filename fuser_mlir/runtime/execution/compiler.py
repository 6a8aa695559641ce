"""Drives the pass pipeline on a fusion, for one device and one set of example sizes at a time."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.analysis.labels import kernel_prefix
from fuser_mlir.dialects.program import consult_sizes, functions, set_device
from fuser_mlir.dialects.syntax.attributes import Choice
from fuser_mlir.pipeline import FuserPipeline, flatten, run_passes
from fuser_mlir.runtime.plans.plan import NO_HINTS, Hints
from fuser_mlir.scheduling.auto_schedule import ChooseSchedulesPass
from fuser_mlir.scheduling.choices import overrule
from fuser_mlir.target.device import Device


class Compiler:
    def __init__(self, module: ModuleOp, pipeline: FuserPipeline) -> None:
        self.module, self.pipeline = module, pipeline
        self.cache_key = f"{fingerprint(module)} {kernel_prefix(module)} {pipeline!r}"
        """Two compilers with the same key lower to the same code, so they may share plans."""

    def lower(
        self,
        device: Device,
        sizes: Mapping[str, int],
        last_pass: str | None = None,
        hints: Hints = NO_HINTS,
    ) -> ModuleOp:
        """Returns a copy of the module, compiled up to and including `last_pass`."""
        module = self.module.clone()
        set_device(module, device)
        with consult_sizes(module) as known:
            known.example = dict(sizes)
            known.varying.update(hints.varying)
        passes = flatten([self.pipeline])
        names = [pass_.name for pass_ in passes]
        passes = passes[: names.index(last_pass) + 1] if last_pass else passes
        chosen = names.index(ChooseSchedulesPass.name) + 1
        run_passes(module, passes[:chosen])
        if hints.winners and len(passes) >= chosen:
            segments = {function.sym_name.data: function for function in functions(module)}
            with consult_sizes(module) as known:
                for name, choice in hints.winners:
                    overrule(segments[name], Choice(choice), known, device)
        run_passes(module, passes[chosen:])
        return module
