"""Translates random ops. Their values follow torch's generator, but differ from eager mode's."""

from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule


def _state(seed: Any = None, offset: Any = None, generator: Any = None, **options: Any) -> Any:
    if generator is not None:
        raise FuserError("it draws from a generator of its own")
    return {"rng_seed": seed, "rng_offset": offset}


@rule(aten.rand.default, aten.rand_like.default, kind=RuleKind.RANDOM)
def rand(site: CallSite, shape: Any, **options: Any) -> Any:
    return ops.uniform(0.0, 1.0, site.shape, dtype=site.dtype, **_state(**options))


@rule(aten.randn.default, aten.randn_like.default, kind=RuleKind.RANDOM)
def randn(site: CallSite, shape: Any, **options: Any) -> Any:
    return ops.normal(0.0, 1.0, site.shape, dtype=site.dtype, **_state(**options))


@rule(aten.uniform.default, kind=RuleKind.RANDOM)
def uniform(site: CallSite, like: Any, low: float = 0.0, high: float = 1.0, **options: Any) -> Any:
    return ops.uniform(low, high, site.shape, dtype=site.dtype, **_state(**options))


@rule(aten.normal_functional.default, kind=RuleKind.RANDOM)
def normal(site: CallSite, like: Any, mean: float = 0.0, std: float = 1.0, **options: Any) -> Any:
    return ops.normal(mean, std, site.shape, dtype=site.dtype, **_state(**options))


@rule(aten.bernoulli.p, aten.bernoulli.Tensor, kind=RuleKind.RANDOM)
def bernoulli(site: CallSite, like: Any, p: Any = 0.5, **options: Any) -> Any:
    sample = ops.uniform(0.0, 1.0, site.shape, **_state(**options))
    return ops.lt(sample, ops.cast(p, DataType.Float))


@rule(aten.bernoulli.default, kind=RuleKind.RANDOM)
def bernoulli_of(site: CallSite, p: Any, **options: Any) -> Any:
    return bernoulli(site, p, p, **options)


@rule(aten.native_dropout, kind=RuleKind.RANDOM)
def dropout(site: CallSite, x: Any, p: float, train: bool | None, **options: Any) -> Any:
    p = 0.0 if train is False else p
    is_kept = bernoulli(site, x, 1 - p, **options)
    x, factor = site.promoted(x, 0 if p == 1 else 1 / (1 - p))
    return ops.mul(x, ops.where(is_kept, factor, 0)), is_kept
