"""Adds the disk cache's files to what `torch.compiler.save_cache_artifacts` packs."""

from functools import cache

from torch.compiler._cache import CacheArtifact, CacheArtifactFactory, CacheArtifactManager

from fuser_mlir.runtime import cache_files

RECORDED: dict[str, bytes] = {}
"""This has the files that the process has loaded or stored since it first used the backend."""


@CacheArtifactFactory.register
class FileArtifact(CacheArtifact):
    def populate_cache(self) -> None:
        cache_files.restore(self.key, self.content)

    @staticmethod
    def type() -> str:
        return "fuser_mlir"


@cache
def record_files() -> None:
    """Starts to record. Until then, what torch packs can be loaded without this package."""
    cache_files.WATCHERS.append(_record)


def _record(name: str, content: bytes) -> None:
    RECORDED[name] = content
    CacheArtifactManager.record_artifact(FileArtifact.type(), name, content)
