"""These ops communicate on behalf of the fusion of one device."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def

from fuser_mlir.dialects.fuser.standalone import StandaloneOp
from fuser_mlir.dialects.fuser.tensor_op import Requirement
from fuser_mlir.dialects.syntax.attributes import Int, Ints, MeshAttr, Word
from fuser_mlir.dialects.syntax.keyword_op import KeywordOp
from fuser_mlir.domain.axes.iter_domain import Base
from fuser_mlir.domain.axes.root import RootDomain, root_axes
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES
from fuser_mlir.domain.devices.communication import (
    ACROSS_MESHES,
    REDUCING,
    WITHOUT_AXIS,
    Collective,
    Communication,
)
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.domain.tables.op_table import COMBINERS
from fuser_mlir.errors import FuserError


class Communicates(KeywordOp):
    """The parameters of such an op spell a `Communication`. Within one mesh, `to` is left out."""

    kind = prop_def(Word)
    combiner = opt_prop_def(Word)
    along = opt_prop_def(Word)
    mesh = prop_def(MeshAttr)
    to = opt_prop_def(MeshAttr)
    LEAD: ClassVar = "kind"

    @staticmethod
    def parameters_of(communication: Communication) -> dict[str, Any]:
        kind, source, destination, along, combiner = communication
        return {
            "kind": kind.value,
            "combiner": combiner,
            "along": along and along.value,
            "mesh": source,
            "to": None if destination == source else destination,
        }

    @property
    def communication(self) -> Communication:
        kinds = {kind.value: kind for kind in Collective}
        if (kind := kinds.get(self.kind.data)) is None:
            raise FuserError(f"{self.name}: the kind must be one of {', '.join(kinds)}")
        source, destination = self.mesh.data, (self.to or self.mesh).data
        if kind is not Collective.SCATTER and (source != destination) != (kind in ACROSS_MESHES):
            where = "to another mesh" if kind in ACROSS_MESHES else "within one mesh"
            raise FuserError(f"{self.name}: {kind.value} works {where}")
        rank = len((destination if kind is Collective.SCATTER else source).shape)
        types = {device_type.value: device_type for device_type in DEVICE_TYPES[:rank]}
        combiners = [name for name, row in COMBINERS.items() if row.width == 1]
        along = self._choice("along", () if kind in WITHOUT_AXIS else list(types))
        combiner = self._choice("combiner", combiners if kind in REDUCING else ())
        return Communication(kind, source, destination, types[along] if along else None, combiner)

    def _choice(self, name: str, allowed: Sequence[str]) -> str | None:
        word = getattr(self, name)
        if word.data not in allowed if word else allowed:
            takes = f"`{name}` with one of {', '.join(allowed)}" if allowed else f"no `{name}`"
            raise FuserError(f"{self.name}: {self.kind.data} takes {takes}")
        return word.data if word else None


@irdl_op_definition
class CollectiveOp(StandaloneOp, Communicates):
    """Runs this device's side of a collective, on dense buffers and in a segment of its own.

    `order` is the memory order that the operand must have. A device outside the source mesh has no
    operand, and one outside the destination mesh gets a result of rank 0 that holds nothing. All
    devices run their collectives in the order of `channel`.

        collective allreduce %x (order [0]) channel 0 (combiner add) (along DIDx) mesh [0, 1] (to
            [2])
    """

    name = "fuser.collective"

    order = opt_prop_def(Ints)
    channel = prop_def(Int)
    ARITY: ClassVar = None

    def check_operands(self) -> None:
        self.communication  # noqa: B018 (reading the parameters checks them)
        if len(self.operands) != (self.order is not None):
            raise self.error("takes one operand and its `order`, or neither")
        if self.order and sorted(self.order.data) != list(range(len(self.operand_type().visible))):
            raise self.error(f"{list(self.order.data)} is not an order of the operand's axes")

    def infer_axes(self) -> Sequence[Base]:
        return self.type.logical

    def infer_dtype(self) -> DType:
        return self.operand_type().dtype if self.operands else self.type.dtype

    def root(self, operand: int) -> RootDomain:
        return RootDomain(root_axes(self.operand_type().shape), (None,) * len(self.type.logical))

    def requirements(self) -> Iterator[Requirement]:
        return iter(())
