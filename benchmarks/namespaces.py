"""Implements `m`, the array namespace of the formulas, on a builder, on torch and on JAX."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

Namespace = Any
Array = Any
Arrays = tuple[Array, ...]


class Value:
    """Gives a builder's tensor Python's operators and a static shape."""

    def __init__(self, ops: Any, tensor: Any, shape: Sequence[int]) -> None:
        self.ops, self.tensor, self.shape = ops, tensor, tuple(shape)

    def like(self, tensor: Any, shape: Sequence[int] | None = None) -> Value:
        return Value(self.ops, tensor, self.shape if shape is None else shape)

    def binary(self, op: Any, other: Value | float) -> Value:
        if not isinstance(other, Value):
            return self.like(op(self.tensor, other))
        shape = np.broadcast_shapes(self.shape, other.shape)
        return self.like(op(self.tensor, other.tensor), shape)

    def __add__(self, other: Value | float) -> Value:
        return self.binary(self.ops.add, other)

    def __sub__(self, other: Value | float) -> Value:
        return self.binary(self.ops.sub, other)

    def __mul__(self, other: Value | float) -> Value:
        return self.binary(self.ops.mul, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.binary(self.ops.div, other)

    def __neg__(self) -> Value:
        return self.like(self.ops.neg(self.tensor))


class BuilderNamespace:
    """Implements the namespace on `fd.ops`. Any name that it does not define is a unary op."""

    def __init__(self, ops: Any, data_type: Any) -> None:
        self.ops, self.data_type = ops, data_type

    def __getattr__(self, unary: str) -> Callable[[Value], Value]:
        return lambda x: x.like(getattr(self.ops, unary)(x.tensor))

    def f32(self, x: Value) -> Value:
        return x.like(self.ops.cast(x.tensor, self.data_type.Float))

    def f16(self, x: Value) -> Value:
        return x.like(self.ops.cast(x.tensor, self.data_type.Half))

    def bf16(self, x: Value) -> Value:
        return x.like(self.ops.cast(x.tensor, self.data_type.BFloat16))

    def reshape(self, x: Value, shape: list[int]) -> Value:
        return x.like(self.ops.reshape(x.tensor, shape), shape)

    def sum(self, x: Value, dims: list[int], keepdim: bool = False) -> Value:
        return x.like(self.ops.sum(x.tensor, dims, keepdim), _reduced(x, dims, keepdim))

    def max(self, x: Value, dims: list[int], keepdim: bool = False) -> Value:
        return x.like(self.ops.max(x.tensor, dims, keepdim), _reduced(x, dims, keepdim))

    def var_mean(self, x: Value, dims: list[int]) -> list[Value]:
        results = self.ops.var_mean(x.tensor, dims, 0, True)
        return [x.like(result, _reduced(x, dims, True)) for result in results]

    def permute(self, x: Value, dims: list[int]) -> Value:
        return x.like(self.ops.permute(x.tensor, dims), [x.shape[d] for d in dims])

    def slice_last(self, x: Value, start: int, stop: int) -> Value:
        lead = x.shape[:-1]
        sliced = self.ops.slice(x.tensor, [0] * len(lead) + [start], [*lead, stop])
        return x.like(sliced, [*lead, stop - start])

    def pad_last(self, x: Value, zeros: int) -> Value:
        return x.like(self.ops.pad(x.tensor, [0, zeros]), [*x.shape[:-1], x.shape[-1] + zeros])

    def cat(self, xs: list[Value], dim: int) -> Value:
        shape = list(xs[0].shape)
        shape[dim] = sum(x.shape[dim] for x in xs)
        return xs[0].like(self.ops.cat([x.tensor for x in xs], dim), shape)

    def take_along_axis(self, x: Value, index: Value, dim: int) -> Value:
        return x.like(self.ops.take_along_axis(x.tensor, index.tensor, dim), index.shape)

    def index_select(self, x: Value, index: Value, dim: int) -> Value:
        shape = x.shape[:dim] + index.shape + x.shape[dim + 1 :]
        return x.like(self.ops.index_select(x.tensor, index.tensor, dim), shape)


def _reduced(x: Value, dims: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]


_TORCH_NAMES = "sum cat exp log tanh sqrt rsqrt sigmoid relu reciprocal reshape permute".split()
TORCH = SimpleNamespace(
    f32=torch.Tensor.float,
    f16=torch.Tensor.half,
    bf16=torch.Tensor.bfloat16,
    max=torch.amax,
    var_mean=partial(torch.var_mean, correction=0, keepdim=True),
    slice_last=lambda x, start, stop: x[..., start:stop],
    pad_last=lambda x, zeros: torch.nn.functional.pad(x, [0, zeros]),
    take_along_axis=torch.take_along_dim,
    index_select=lambda x, index, dim: x.index_select(dim, index),
    **{name: getattr(torch, name) for name in _TORCH_NAMES},
)
FLOAT64 = SimpleNamespace(
    **vars(TORCH) | dict.fromkeys(["f32", "f16", "bf16"], torch.Tensor.double)
)


def jax_namespace() -> Namespace:
    import jax
    import jax.numpy as jnp

    return SimpleNamespace(
        f32=lambda x: x.astype(jnp.float32),
        f16=lambda x: x.astype(jnp.float16),
        bf16=lambda x: x.astype(jnp.bfloat16),
        sum=lambda x, dims, keepdim=False: x.sum(dims, keepdims=keepdim),
        max=lambda x, dims, keepdim=False: x.max(dims, keepdims=keepdim),
        var_mean=lambda x, dims: (x.var(dims, keepdims=True), x.mean(dims, keepdims=True)),
        slice_last=lambda x, start, stop: x[..., start:stop],
        pad_last=lambda x, zeros: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, zeros)]),
        take_along_axis=jnp.take_along_axis,
        index_select=lambda x, index, dim: jnp.take(x, index, dim),
        cat=jnp.concatenate,
        permute=jnp.transpose,
        rsqrt=jax.lax.rsqrt,
        sigmoid=jax.nn.sigmoid,
        relu=jax.nn.relu,
        **{name: getattr(jnp, name) for name in "reshape reciprocal exp log tanh sqrt".split()},
    )
