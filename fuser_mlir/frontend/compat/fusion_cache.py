"""`FusionCache`: the process-wide list of definitions that older versions of nvFuser expose."""

from __future__ import annotations

import json
import threading
from os import PathLike
from pathlib import Path
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.analysis.verification import verify_source
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.plans.plan_cache import forget_plans

_MAX_FUSIONS = 16384


class FusionCache:
    """The distinct definitions that have run. Their kernels persist in the disk cache."""

    _texts: ClassVar[dict[str, str]] = {}
    _lock = threading.Lock()

    @classmethod
    def get(cls) -> FusionCache:
        return cls()

    @classmethod
    def reset(cls) -> None:
        """Forgets the definitions, and the plans that they share in memory."""
        cls._texts.clear()
        forget_plans()

    def num_fusions(self) -> int:
        return len(self._texts)

    def serialize(self, path: str | PathLike[str]) -> None:
        """Writes a JSON list with the IR of each definition."""
        Path(path).write_text(json.dumps(list(self._texts.values()), indent=0), "ascii")

    def deserialize(self, path: str | PathLike[str]) -> None:
        """Adds the definitions in a file: all of them or, if it is damaged, none."""
        try:
            texts = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise FuserError(f"{path} is not a serialized FusionCache: {error}") from None
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise FuserError(f"{path} is not a serialized FusionCache: expected a list of strings")
        modules = [parse_module(text, f"{path}[{at}]") for at, text in enumerate(texts)]
        for module in modules:
            verify_source(module)
        for module in modules:
            self._note(module)

    @classmethod
    def _note(cls, module: ModuleOp) -> None:
        with cls._lock:
            if (key := fingerprint(module)) not in cls._texts:
                cls._texts[key] = print_module(module)
            if len(cls._texts) > _MAX_FUSIONS:
                del cls._texts[next(iter(cls._texts))]
