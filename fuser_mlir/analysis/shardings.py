"""Finds how the tensors of a fusion are sharded, and how each op's work is divided as a result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.factors import Factor, factors
from fuser_mlir.dialects.fuser import (
    CopyOp,
    ReduceOp,
    TensorOp,
    TensorType,
    UpdateOp,
    ValueType,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.fuser.library import LibraryProductOp
from fuser_mlir.dialects.locations import blame
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.domain.devices.communication import Communication, copy_between, reduction_between
from fuser_mlir.domain.devices.sharding import Sharding, device_axes, mesh_axis, sharding_of
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.sizes import Sizes


def tensors(function: FuncOp) -> Iterator[SSAValue]:
    """Yields the inputs, and each op's first result, which stands for its siblings."""
    yield from function.args
    yield from (op.result for op in function.body.block.ops if isinstance(op, TensorOp))


def is_multi_device(function: FuncOp) -> bool:
    """Returns whether any tensor has a mesh or a DID axis."""
    ops = (op for op in function.body.block.ops if isinstance(op, TensorOp) and op.domain)
    values = (*(function.args if function.arg_attrs else ()), *(op.result for op in ops))
    return any(domain.mesh or device_axes(domain) for domain in map(domain_of, values))


def logical_sharding(value: SSAValue) -> Sharding | None:
    """Returns the sharding of all logical axes. A scalar that each device computes has none."""
    with blame(value):
        return sharding_of(domain_of(value))


def visible_sharding(value: SSAValue) -> Sharding | None:
    sharding = logical_sharding(value)
    return sharding and sharding.select([axis.position for axis in type_of(value).visible])


def held(value: SSAValue) -> Sharding | None:
    """Returns the sharding that says which elements a consumer finds on each device."""
    sharding = visible_sharding(value)
    return sharding and sharding.stored(type_of(value).visible)


def local_type(value: SSAValue) -> ValueType:
    """Returns the type of one device's part."""
    value_type, sharding = type_of(value), logical_sharding(value)
    return (
        TensorType.of(sharding.local_axes(value_type.logical), value_type.dtype)
        if sharding
        else value_type
    )


class Division(NamedTuple):
    """A division says where an op runs: on which mesh, and with which factors on its axes."""

    op: TensorOp
    mesh: Mesh
    kinds: dict[Factor, ParallelType]

    @staticmethod
    def from_operands(op: TensorOp) -> Division | None:
        """The most sharded operand goes first, but a product's weight before all.

        An update happens where its target is.
        """
        shardings = {
            position: found
            for position, v in enumerate(op.operands)
            if (found := held(v)) is not None
        }
        order = sorted(shardings, key=lambda position: -sum(map(bool, shardings[position].axes)))
        if isinstance(op, UpdateOp):
            order = [position for position in order if op.operands[position] is op.target]
        elif isinstance(op, LibraryProductOp):
            order.sort(key=lambda position: position != 1)
        if not order:
            return None
        division, found = Division(op, shardings[order[0]].mesh, {}), factors(op)
        for position in order:
            for factor in found if shardings[position].mesh == division.mesh else ():
                if (axis := factor.operands[position]) is not None:
                    division._offer(factor, shardings[position].axes[axis])
        return division

    @staticmethod
    def from_result(op: TensorOp, sizes: Sizes) -> Division | None:
        result = logical_sharding(op.result)
        return result and Division(op, result.mesh, {})._with_result(result, sizes)

    @staticmethod
    def of(op: TensorOp, sizes: Sizes) -> Division | None:
        """An op with one operand follows it, as does a sharded sum. Others follow their result."""
        division, result = Division.from_operands(op), logical_sharding(op.result)
        if division is None or result is None:
            return Division.from_result(op, sizes)
        if division.contracted or sum(held(operand) is not None for operand in op.operands) == 1:
            return division._with_result(result, sizes)
        return Division.from_result(op, sizes)

    @property
    def contracted(self) -> list[Factor]:
        """Along these factors, devices get partial results."""
        return [factor for factor in self.kinds if self.op.type.logical[factor.result].is_reduction]

    def operand(self, position: int) -> Sharding:
        """Returns the part of an operand that each device reads."""
        kinds = {factor.operands[position]: kind for factor, kind in self.kinds.items()}
        rank = len(self.op.operand_type(position).visible)
        return Sharding(self.mesh, tuple(map(kinds.get, range(rank))))

    def result(self) -> Sharding:
        """Returns the part of the result that each device computes, over all logical axes."""
        kinds = {factor.result: kind for factor, kind in self.kinds.items()}
        return Sharding(self.mesh, tuple(map(kinds.get, range(len(self.op.type.logical)))))

    def _offer(self, factor: Factor, kind: ParallelType | None) -> None:
        if kind is not None and factor not in self.kinds and kind not in self.kinds.values():
            self.kinds[factor] = kind

    def _with_result(self, result: Sharding, sizes: Sizes) -> Division:
        """Divides further where the result is sharded and the operands' axes divide too."""
        for factor in factors(self.op) if result.mesh == self.mesh else ():
            if (kind := result.axes[factor.result]) is None:
                continue
            parts = self.mesh.shape[mesh_axis(kind)]
            places = [
                (position, axis)
                for position, axis in enumerate(factor.operands)
                if axis is not None
            ]
            extents = (self.op.operand_type(position).shape[axis] for position, axis in places)
            if all(sizes.holds(equal(extent % parts, 0), if_unknown=True) for extent in extents):
                self._offer(factor, kind)
        return self


def communication_of(op: TensorOp) -> Communication | None:
    """Returns the collective that an op of a decomposed fusion is, if it is one."""
    if not isinstance(op, CopyOp | ReduceOp):
        return None
    source, result, destination = held(op.operands[0]), logical_sharding(op.result), held(op.result)
    if source is None or result is None or destination is None:
        return None
    with blame(op.result):
        if isinstance(op, CopyOp):
            return copy_between(source, destination)
        if len(op.type.logical) != len(source.axes):  # an rfactor has split the operand's axes
            return None
        reduced = op.type.reduced_positions
        if (along := result.axes[reduced[0]] or source.axes[reduced[0]]) is None:
            return None
        kept = source.select([axis.position for axis in op.type.visible])
        return reduction_between(kept, destination, along, op.combiner.data)
