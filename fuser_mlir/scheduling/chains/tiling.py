"""Cuts the tensors of a chain into tiles of rows, and its scores also into chunks of keys."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import type_of
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.product_axes import Axes
from fuser_mlir.scheduling.products.tiling import Loops, Tiling


@dataclass(frozen=True)
class ChainTiling(Tiling):
    """A block walks all the columns of its rows, so `columns` is a loop within the tile's."""

    folds: bool = False
    """A block then takes two tiles in a row, one from each end of the rows."""
    column_loop: ParallelType = ParallelType.SERIAL

    @property
    def per_tile(self) -> Loops:
        return super().per_tile | {"end": ParallelType.SERIAL}

    @property
    def outer(self) -> Loops:
        return self.per_tile | {"columns": self.column_loop}

    def cut(self, tensor: SSAValue, axes: Axes) -> Tiler:
        """A broadcast stands for the tiles in a tensor that all of them share."""
        if axes.batch is None and axes.rows is None:
            axes = axes._replace(batch=next(a for a in type_of(tensor).visible if a.is_broadcast))
        return super().cut(tensor, axes)

    def deal(self, tiler: Tiler) -> None:
        for position in tiler.positions(["rows"]) if self.folds else ():
            schedule.fold(tiler.tensor, position)
        first, *others = (name for name in ("batch", "rows") if name in tiler.names)
        tiler.rename(tiler.merge(first, *others) if others else first, "tile")
        tiler.split("tile", end=1 + self.folds, block=self.blocks or 1)
