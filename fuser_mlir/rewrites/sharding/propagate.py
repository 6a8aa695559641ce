"""Spreads meshes and shardings from the tensors that came with a mesh to all the others."""

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fuser_mlir.analysis.shardings import Division, logical_sharding, tensors
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects.fuser import ScalarType, UpdateOp, definition, domain_of, type_of
from fuser_mlir.dialects.locations import blame, schedule_error
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.devices.sharding import Sharding, device_axes
from fuser_mlir.domain.symbolic.conditions import equal
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.rewrites.sharding.sharding_pass import ShardingPass
from fuser_mlir.rewrites.sharding.tensor_edits import shard


def check_even(tensor: SSAValue, sizes: Sizes) -> None:
    """Refuses a sharding that gives devices parts of different sizes."""
    if (sharding := logical_sharding(tensor)) is None:
        return
    unsplit = device_axes(domain_of(tensor))
    for position, axis in enumerate(type_of(tensor).logical):
        parts = sharding.parts(position)
        with blame(tensor):
            if axis in unsplit:
                problem = f"axis {position} is not split, so its size must be that of the mesh axis"
                sizes.require(equal(axis.size, parts), problem)
        if not sizes.holds(equal(axis.size % parts, 0), if_unknown=True):
            raise schedule_error(tensor, sharding.unevenness(position, sizes.fix(axis.size)))


class _Propagation:
    def __init__(self, function: FuncOp, sizes: Sizes) -> None:
        self.fusion, self.sizes = Subgraph.of(function), sizes
        scalars: set[SSAValue] = set()
        self.open: list[SSAValue] = []
        """These tensors are undecided. What is computed from scalars alone needs no mesh."""
        for tensor in tensors(function):
            op = definition(tensor)
            if logical_sharding(tensor):
                if isinstance(tensor.type, ScalarType):
                    raise schedule_error(tensor, "a scalar is on every device, and takes no mesh")
                check_even(tensor, sizes)
            elif isinstance(tensor.type, ScalarType) or (
                op
                and not op.type.logical
                and all(v in scalars or isinstance(v.type, ScalarType) for v in op.operands)
            ):
                scalars.add(tensor)
            else:
                self.open.append(tensor)

    def run(self, default: Mesh) -> None:
        missing = self.open
        while missing:
            for tensor in missing:
                self.forward(tensor)
            for tensor in reversed(self.open):
                self.backward(tensor)
            before, missing = missing, [t for t in missing if not logical_sharding(t)]
            if missing == before:  # nothing connects these to a mesh
                self.assign(missing[0], Sharding(default, (None,) * _rank(missing[0])))

    def forward(self, tensor: SSAValue) -> None:
        op = definition(tensor)
        if op and not logical_sharding(tensor) and (division := Division.from_operands(op)):
            self.assign(tensor, division.result())

    def backward(self, tensor: SSAValue) -> None:
        """Takes a consumer's mesh and, but for inputs, each split that all consumers read it by."""
        op, current = definition(tensor), logical_sharding(tensor)
        uses = [
            use for sibling in (op.results if op else [tensor]) for use in self.fusion.uses(sibling)
        ]
        divisions = [(Division.of(user, self.sizes), position) for user, position in uses]
        reads = [division.operand(position) for division, position in divisions if division]
        if not reads:
            return
        mesh, kinds = current or Sharding(reads[0].mesh, (None,) * _rank(tensor))
        kinds, visible = list(kinds), type_of(tensor).visible
        is_free = op and len(op.results) == 1 and not isinstance(op, UpdateOp)
        if is_free and len(reads) == len(uses) and not (current and tensor in self.fusion.outputs):
            for index, axis in enumerate(visible):
                (its_mesh, kind), *others = {(read.mesh, read.axes[index]) for read in reads}
                taken = {kinds[other.position] for other in visible}
                if not others and its_mesh == mesh and kind not in taken:
                    kinds[axis.position] = kinds[axis.position] or kind
        self.assign(tensor, Sharding(mesh, tuple(kinds)))

    def assign(self, tensor: SSAValue, sharding: Sharding) -> None:
        shard(tensor, sharding)
        check_even(tensor, self.sizes)


def _rank(tensor: SSAValue) -> int:
    return len(type_of(tensor).logical)


@dataclass(frozen=True)
class PropagateShardingsPass(ShardingPass):
    """Give every tensor a mesh and DID splits: forward from operands, then back from consumers.

    A tensor follows its most sharded operand, or a product's weight. Through a reshape, a split
    goes to the outermost axis. It then takes each split that all its consumers read it by.
    """

    name = "propagate-shardings"

    def rewrite(self, function: FuncOp, sizes: Sizes) -> None:
        propagation = _Propagation(function, sizes)
        if mesh := next(filter(None, (domain_of(t).mesh for t in tensors(function))), None):
            propagation.run(mesh)
