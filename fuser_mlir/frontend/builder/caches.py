"""Caches definitions as nvFuser does. Even without these, equal definitions share their kernels."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.execution.executor_cache import FusionExecutorCache
from fuser_mlir.frontend.fusion.graph import Fusion
from fuser_mlir.frontend.values import as_int


class LRUCache:
    """Keeps an executor for each distinct fusion, and evicts the least recently used one."""

    def __init__(self, max_fusions: int) -> None:
        if as_int(max_fusions) < 1:
            raise FuserError(f"max_fusions must be positive, not {max_fusions}")
        self._limit, self._lookups, self._hits = max_fusions, 0, 0
        self._entries: OrderedDict[object, FusionExecutorCache] = OrderedDict()
        self._lock = threading.Lock()

    def cache_compile(self, fusion: Fusion) -> FusionExecutorCache:
        """Returns the executor of an equal fusion, or makes one and keeps it."""
        if not isinstance(fusion, Fusion):
            raise TypeError(f"expected a Fusion, such as fd.fusion, not a {type(fusion).__name__}")
        key = fusion._key()
        with self._lock:
            self._lookups += 1
            if key in self._entries:
                self._hits += 1
                self._entries.move_to_end(key)
            else:
                self._entries[key] = FusionExecutorCache(fusion)
                if len(self._entries) > self._limit:
                    self._entries.popitem(last=False)
            return self._entries[key]

    def num_fusions(self) -> int:
        """Returns the number of fusions that the cache holds."""
        return len(self._entries)

    def stats(self) -> str:
        """Returns a line with the cache's size, hits and lookups."""
        return (
            f"{self.num_fusions()} of at most {self._limit} fusions; "
            f"{self._hits} hits in {self._lookups} lookups"
        )


class LruFusionCache:
    """Decorates a function that returns a definition, and gives equal ones one executor."""

    def __init__(self, max_fusions: int = 16384) -> None:
        self._cache = LRUCache(max_fusions)

    def __call__(self, define: Callable[..., FusionDefinition]) -> Any:
        @functools.wraps(define)
        def wrapper(*args: Any, **kwargs: Any) -> FusionDefinition:
            definition = define(*args, **kwargs)
            if not hasattr(definition, "fec"):
                definition.fec = self._cache.cache_compile(definition.fusion)
            return definition

        vars(wrapper).update(stats=self._cache.stats, num_fusions=self._cache.num_fusions)
        return wrapper
