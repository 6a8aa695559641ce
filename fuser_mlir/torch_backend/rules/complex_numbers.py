"""Translates the ops that make complex numbers and take them apart.

torch's views between a complex tensor and its pairs of floats become elementwise ops, and so does
its lazy conjugate. Arithmetic on complex numbers needs no rules of its own.
"""

import math
from typing import Any

from fuser_mlir.frontend import ops
from fuser_mlir.frontend.values import TensorView
from fuser_mlir.torch_backend.nodes import aten
from fuser_mlir.torch_backend.rules.table import CallSite, RuleKind, rule


@rule(aten.view_as_complex.default)
def view_as_complex(site: CallSite, pairs: TensorView) -> Any:
    return ops.complex(*(ops.select(pairs, part, -1) for part in (0, 1)))


@rule(aten.view_as_real.default)
def view_as_real(site: CallSite, z: TensorView) -> Any:
    z = ops.broadcast(z, [False] * z.ndim + [True])
    return ops.cat([ops.real(z), ops.imag(z)], -1)


@rule(aten.complex.default)
def from_parts(site: CallSite, real: Any, imaginary: Any) -> Any:
    return ops.complex(real, imaginary)


@rule(aten.polar.default)
def polar(site: CallSite, length: Any, angle: Any) -> Any:
    return ops.complex(ops.mul(length, ops.cos(angle)), ops.mul(length, ops.sin(angle)))


@rule(aten._conj.default, aten._conj_physical.default, aten.conj_physical.default)
def conjugate(site: CallSite, z: Any) -> Any:
    return ops.complex(ops.real(z), ops.neg(ops.imag(z))) if site.result.is_complex() else z


@rule(aten.abs)
def magnitude(site: CallSite, x: Any) -> Any:
    return ops.abs(x) if site.argument(0).is_complex() else ops.abs(*site.promoted(x))


@rule(aten.angle, kind=RuleKind.DISCONTINUOUS)
def angle(site: CallSite, x: Any) -> Any:
    if site.argument(0).is_complex():
        return ops.atan2(ops.imag(x), ops.real(x))
    (x,) = site.promoted(x)
    return ops.where(ops.isnan(x), x, ops.where(ops.lt(x, 0), *site.promoted(math.pi, 0)))
