"""Rewrites a decomposed fusion into the one that a single device runs.

Each tensor becomes the device's part of it, and each communicating op a `fuser.collective`. Where a
device needs less than it has, it takes a slice. That is also how ops that depend on positions, such
as iota, get global ones: a slice of them is evaluated in place, at shifted coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import lcm

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from fuser_mlir.analysis.equal_extents import equal_extents
from fuser_mlir.analysis.shardings import (
    Division,
    communication_of,
    held,
    is_multi_device,
    local_type,
    logical_sharding,
    tensors,
    visible_sharding,
)
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CollectiveOp,
    ConstantOp,
    ExpandOp,
    FullOp,
    PartialProductOp,
    ReduceOp,
    SliceOp,
    TensorOp,
    TensorType,
    domain_of,
    set_domain,
    type_of,
)
from fuser_mlir.dialects.fuser.partial_product import PRODUCTS
from fuser_mlir.dialects.locations import schedule_error
from fuser_mlir.dialects.program import consult_sizes, main_function
from fuser_mlir.dialects.syntax.attributes import Literal
from fuser_mlir.domain.axes.iter_domain import (
    Base,
    IterType,
    Split,
    bases,
    broadcast_axis,
    substitution,
)
from fuser_mlir.domain.axes.layout import axis_order
from fuser_mlir.domain.axes.mesh import DEVICE, Mesh
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.axes.tensor_domain import ParallelType, TensorDomain
from fuser_mlir.domain.devices.communication import Communication
from fuser_mlir.domain.devices.sharding import Sharding, local_domain, mesh_axis
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import ZERO, Expr, expr, symbol
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.concretize import concretize
from fuser_mlir.rewrites.patterns import erase_dead_ops
from fuser_mlir.rewrites.retyping import substitute_sizes
from fuser_mlir.rewrites.sharding.buffers import keep_storage, pin_order
from fuser_mlir.rewrites.sharding.decompose import is_local
from fuser_mlir.rewrites.sharding.finalize import check_layouts


def name_local_extents(function: FuncOp, sizes: Sizes) -> None:
    """Writes each sharded run-time size as a multiple of a new one: `M` becomes `2 * M_part`."""
    substitute_sizes(function, equal_extents(Subgraph.of(function)))
    parts: dict[str, int] = {}
    for tensor in tensors(function):
        if sharding := logical_sharding(tensor):
            for axis in type_of(tensor).logical:
                if (name := axis.size.name) and sharding.parts(axis.position) > 1:
                    parts[name] = lcm(parts.get(name, 1), sharding.parts(axis.position))
    taken = {name for v in function.args for size in type_of(v).shape for name in size.symbols}
    multiples: dict[str, Expr] = {}
    for name, count in parts.items():
        part = f"{name.replace('.', '_')}_part"
        while part in taken or part in sizes.example or part in sizes.definitions:
            part += "_"
        sizes.definitions[part] = (symbol(name) // count).substitute(sizes.definitions)
        multiples[name] = symbol(part) * count
    substitute_sizes(function, multiples)


class _Localization:
    def __init__(self, function: FuncOp, sizes: Sizes) -> None:
        self.sizes, self.outputs = sizes, set(Subgraph.of(function).outputs)
        self.function = FuncOp(function.sym_name.data, (list(map(local_type, function.args)), ()))
        self.function.attributes = dict(function.attributes)
        self.function.location = function.location
        self.parts: dict[SSAValue, SSAValue] = {}
        """This maps each tensor to this device's part of it, if the device is in its mesh."""
        self.partials: dict[SSAValue, SSAValue] = {}
        """This does the same for a reduction's partial results, less the axes that count devices.
        """
        self.collectives: list[CollectiveOp] = []
        self.current: Operation = function
        for old, new in zip(function.args, self.function.args, strict=True):
            self.define(old, new)

    def holds(self, mesh: Mesh) -> bool:
        if mesh.is_consecutive:
            bounds = at_most(mesh.devices[0], DEVICE), at_most(DEVICE, mesh.devices[-1])
            return all(map(self.sizes.holds, bounds))
        return self.sizes.fix(DEVICE) in mesh.devices

    def coordinate(self, mesh: Mesh, kind: ParallelType) -> Expr:
        """Returns this device's coordinate, if possible as a size, so devices share kernels."""
        axis = mesh_axis(kind)
        if not mesh.is_consecutive:
            return expr(mesh.coordinate(self.sizes.fix(DEVICE), axis))
        return self.sizes.define((DEVICE - mesh.devices[0]) // mesh.stride(axis) % mesh.shape[axis])

    def emit(self, op: TensorOp) -> SSAValue:
        op.location = self.current.location
        self.function.body.block.add_op(op)
        return op.result

    def define(self, old: SSAValue, new: SSAValue) -> None:
        """Gives the part the layout and the schedule of the tensor."""
        self.parts[old], new.name_hint = new, old.name_hint
        domain = local_domain(domain_of(old))
        if domain.allocation == domain.logical and old not in self.outputs:
            domain = replace(domain, allocation=None)
        if domain.logical == type_of(new).logical:
            set_domain(new, replace(domain, root=domain_of(new).root))

    def add(self, op: Operation) -> None:
        self.current = op
        if (
            not isinstance(op, TensorOp)
            or (division := Division.from_result(op, self.sizes)) is None
        ):
            self.function.body.block.add_op(op.clone(self.parts))
        elif communication := communication_of(op):
            self.communicate(op, communication)
        elif not is_local(op, self.sizes):
            raise schedule_error(op.result, "reshards: run decompose-reshardings first")
        elif self.holds(division.mesh):
            self.compute(op, division)

    def compute(self, op: TensorOp, division: Division) -> None:
        operands = [
            self.convert(
                self.parts[operand], operand, visible_sharding(operand), division.operand(position)
            )
            for position, operand in enumerate(op.operands)
        ]
        if blocks := _device_blocks(op):
            self.compute_partials(op, operands, blocks)
            return
        computed = division.result()
        axes = computed.local_axes(op.type.logical)
        local = type(op).create(
            operands=operands,
            result_types=[TensorType.of(axes, dtype) for dtype in op.dtypes],
            properties={key: item for key, item in op.properties.items() if key != "domain"},
        )
        self.emit(local)
        if isinstance(local, SliceOp):
            ends = zip(local.stop.data, computed.axes, local.type.shape, strict=True)
            local.update(stop=tuple(size if kind else stop for stop, kind, size in ends))
        if root := domain_of(op.result).root:
            new = root_axes(local.operand_type().shape)
            rebuild = substitution(dict(zip(root.axes, new, strict=True)))
            factored = RootDomain(new, tuple(axis and rebuild(axis) for axis in root.logical))
            set_domain(local.result, replace(TensorDomain.of(axes), root=factored))
        computed = computed.select([axis.position for axis in op.type.visible])
        for old, new in zip(op.results, local.results, strict=True):
            self.define(old, self.convert(new, old, computed, visible_sharding(old)))

    def compute_partials(self, op: TensorOp, operands: list[SSAValue], blocks: list[int]) -> None:
        """The local part of an rfactor is the original op on the device's block."""
        if isinstance(op, PartialProductOp):
            local = PRODUCTS[op.function.data].make(operands)
        else:
            pairs = zip(op.root(0).logical, op.type.logical, strict=True)
            reduced = {bases([m])[0].position for m, axis in pairs if m and axis.is_reduction}
            axes = [
                Base(0, axis.size, IterType.REDUCTION) if position in reduced else axis
                for position, axis in enumerate(type_of(operands[0]).visible)
            ]
            properties = {key: item for key, item in op.properties.items() if key != "domain"}
            types = [TensorType.of(axes, dtype) for dtype in op.dtypes]
            local = ReduceOp.create(operands=operands, result_types=types, properties=properties)
        self.emit(local)
        for old, new in zip(op.results, local.results, strict=True):
            self.partials[old], new.name_hint = new, old.name_hint
            self.parts[old] = self.emit(BroadcastOp.make([new], axes=tuple(blocks)))

    def convert(
        self, part: SSAValue, tensor: SSAValue, present: Sharding | None, wanted: Sharding | None
    ) -> SSAValue:
        """Takes the `wanted` part of a tensor from the `present` one, which holds all of it."""
        if present is None or wanted is None:
            return part
        whole, dtype = type_of(tensor).visible, type_of(tensor).dtype
        old, new = present.local_axes(whole), wanted.local_axes(whole)
        changed = [position for position in range(len(whole)) if old[position] != new[position]]
        repeated = [position for position in changed if whole[position].is_broadcast]
        if repeated and repeated == changed and isinstance(part.owner, ExpandOp):
            part = part.owner.operands[0]
        elif changed:
            start, axes = [ZERO] * len(whole), list(type_of(part).visible)
            for position in changed:
                axes[position] = broadcast_axis(position) if position in repeated else new[position]
                if position not in repeated and (kind := wanted.axes[position]):
                    start[position] = self.coordinate(wanted.mesh, kind) * new[position].size
            stop = tuple(first + axis.size for first, axis in zip(start, axes, strict=True))
            sliced = [TensorType.of(axes, dtype)]
            part = self.emit(SliceOp.of([part], sliced, start=tuple(start), stop=stop))
        return self.emit(ExpandOp.of([part], [TensorType.of(new, dtype)])) if repeated else part

    def communicate(self, op: TensorOp, communication: Communication) -> None:
        receives, dtype = self.holds(communication.destination), op.type.dtype
        if 0 in op.type.shape:
            if receives:
                self.parts[op.result] = self.zeros(local_type(op.result).visible, dtype)
            return
        sources = [self.sent(op.operands[0])] if self.holds(communication.source) else []
        collective = CollectiveOp.of(
            sources,
            [TensorType.of(local_type(op.result).visible if receives else (), dtype)],
            order=tuple(axis_order(domain_of(sources[0]))) if sources else None,
            channel=len(self.collectives),
            **CollectiveOp.parameters_of(communication),
        )
        self.collectives.append(collective)
        self.emit(collective).name_hint = op.result.name_hint
        if receives:
            self.parts[op.result] = collective.result
            pin_order(collective.result, axis_order(local_domain(domain_of(op.result))))

    def sent(self, tensor: SSAValue) -> SSAValue:
        part = self.partials.get(tensor, self.parts[tensor])
        if isinstance(part.owner, TensorOp):
            pin_order(part, axis_order(domain_of(part)))
        return part

    def zeros(self, axes: Sequence[Base], dtype: DType) -> SSAValue:
        zero = ConstantOp.make((), dtype, value=Literal.spell(dtype.numpy.type(0).item()))
        return self.emit(FullOp.of([self.emit(zero)], [TensorType.of(axes, dtype)]))

    def finish(self, outputs: Sequence[SSAValue]) -> FuncOp:
        """A device outside an output's mesh returns an empty tensor for it.

        Every device must keep every collective, so those that it may not need are further results.
        """
        results = [
            self.zeros([Base(0, 0)], type_of(output).dtype)
            if (sharding := held(output)) and not self.holds(sharding.mesh)
            else self.parts[output]
            for output in outputs
        ]
        moved = [op.result for op in self.collectives if op.result not in results]
        self.function.body.block.add_op(returned := ReturnOp(*results, *moved))
        erase_dead_ops(self.function)
        if len({mesh for op in self.collectives for mesh in (op.mesh, op.to or op.mesh)}) == 1:
            # On one mesh, what one device goes on to read they all do, and it can be freed early.
            returned.operands = [*results, *(value for value in moved if value.has_one_use())]
        self.function.update_function_type()
        return self.function


def _device_blocks(op: TensorOp) -> list[int]:
    """Returns the visible axes that an rfactor has split off a reduction to count the devices."""
    sharding = logical_sharding(op.result)
    if sharding is None or not isinstance(op, ReduceOp | PartialProductOp):
        return []
    terms = op.root(0).logical
    splits = [
        axis
        for position, axis in enumerate(terms)
        if sharding.axes[position] and isinstance(axis, Split)
    ]
    parts = {part for axis in splits for part in axis.parts}
    if splits and not all(axis in parts or not (axis and axis.inputs) for axis in terms):
        raise schedule_error(op.result, "an rfactor of a DID split can take no other transform")
    return [
        position for position, axis in enumerate(op.type.visible) if terms[axis.position] in splits
    ]


def localize(function: FuncOp, sizes: Sizes) -> None:
    check_layouts(function)
    name_local_extents(function, sizes)
    localization = _Localization(function, sizes)
    *ops, returned = function.body.block.ops
    for op in ops:
        localization.add(op)
    local = localization.finish(returned.operands)
    Rewriter.replace_op(function, local)
    sent = {
        op: op.operand_type().visible
        for op in localization.collectives
        if op.parent and op.operands
    }
    concretize(local, sizes)
    for op, axes in sent.items():
        keep_storage(op, axes)


@dataclass(frozen=True)
class LocalizePass(ModulePass):
    """Rewrite a sharded fusion into that of one device (rank=0), with collectives.

    Where the mesh lists consecutive ranks, a device's coordinates are run-time sizes, so that all
    ranks share their kernels.
    """

    name = "localize"

    rank: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_multi_device(function := main_function(op)):
            with consult_sizes(op) as sizes:
                sizes.example.setdefault(DEVICE.text, self.rank)
                localize(function, sizes)
