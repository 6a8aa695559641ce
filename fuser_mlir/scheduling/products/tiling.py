"""Cuts any tensor of a product's kernel into tiles, and deals the tiles out to the blocks."""

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import split
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.scheduling.common.tiler import Tiler
from fuser_mlir.scheduling.products.product_axes import Axes
from fuser_mlir.target.instructions import COLUMNS, HALVES, PAIR, QUAD, ROWS, WARP_ROWS

Loops = dict[str, ParallelType]
THREADS: Loops = {"warp": ParallelType.TIDZ, "row": ParallelType.TIDY, "quad": ParallelType.TIDX}


@dataclass(frozen=True)
class Tiling:
    """A tile's rows are `[band, warp, half, row]`, and its columns `[slab, octet, quad, pair]`."""

    rows: int
    columns: int
    warps: int
    slab: int
    blocks: int
    """This many blocks take the tiles in turn. With 0, each tile has a block."""
    group: int = 1
    """The blocks walk down this many rows of tiles before they move right, or all if this is 0."""
    tile_loop: ParallelType = ParallelType.SERIAL

    @property
    def outer(self) -> Loops:
        """These loops lead to a tile's sums."""
        return self.per_tile

    @property
    def per_tile(self) -> Loops:
        if not self.blocks:
            return {"tile": ParallelType.BIDX}
        return {"block": ParallelType.BIDX, "tile": self.tile_loop}

    def cut(self, tensor: SSAValue, axes: Axes) -> Tiler:
        """Leaves the tile's axes `m` and `n` beside `rows` and `columns`, which count tiles."""
        tiler = Tiler(tensor, **axes._asdict())
        tiler.split("rows", m=self.rows)
        tiler.split("columns", n=self.columns)
        return tiler

    def cut_terms(self, tiler: Tiler, step: int, splits: int = 1) -> None:
        """Leaves `k`, which one step sums, beside `terms`, which counts steps, and any `split`."""
        if "blocks" in tiler.names:
            tiler.rename("terms", "k")
            tiler.rename("blocks", "terms")
        else:
            tiler.split("terms", k=step)
        if splits > 1:
            position = tiler.names.index("terms")
            schedule.split(tiler.tensor, position, splits, outer=True)
            tiler.names.insert(position, "split")

    def deal(self, tiler: Tiler) -> None:
        """Merges the axes that count tiles, and splits them into `block` and `tile`."""
        tiler.split("rows", member=max(self.group, 1))
        walk = ("rows", "columns", "member") if self.group else ("columns", "rows")
        if present := [name for name in ("split", "batch", *walk) if name in tiler.names]:
            for name in present[1:]:
                tiler.merge(present[0], name)
            tiler.rename(present[0], "tile")
            tiler.split("tile", block=self.blocks or 1)

    def spread(self, tiler: Tiler) -> None:
        """Splits a tile as the tensor cores hold it."""
        tiler.split("m", row=ROWS, half=HALVES, warp=self.warps)
        tiler.split("n", pair=PAIR, quad=QUAD, octet=self.slab // COLUMNS)
        tiler.rename("m", "band")
        tiler.rename("n", "slab")

    def cut_slabs(self, tiler: Tiler) -> None:
        """Splits a tile into `[band, warp, line]` by `[slab, element]`."""
        tiler.split("m", line=WARP_ROWS, warp=self.warps)
        tiler.split("n", element=self.slab)
        tiler.rename("m", "band")
        tiler.rename("n", "slab")

    def in_registers(self, lanes: ParallelType = ParallelType.VECTORIZE) -> Loops:
        """Returns the loops of a stage that walks a thread's sums, one slab after another."""
        serial = dict.fromkeys(("slab", "band"), ParallelType.SERIAL)
        inner = dict.fromkeys(("octet", "half"), ParallelType.SERIAL)
        lanes_of_warp = {name: THREADS[name] for name in ("row", "quad")}
        return (
            self.outer
            | {"warp": ParallelType.TIDZ}
            | serial
            | lanes_of_warp
            | inner
            | {"pair": lanes}
        )

    def in_runs(self, run: int, columns: int) -> "RunTiling":
        """A slab grows to hold a run, and a row has this many columns."""
        return replace(
            RunTiling(**vars(self)), slab=max(self.slab, run), run=run, runs=columns // run
        )


@dataclass(frozen=True)
class RunTiling(Tiling):
    """Cuts the columns as whole runs, so that stages of any grain share the loops down to a slab.

    A reduction over the runs has a loop `run` over those of a slab, and so has what it leaves.
    """

    run: int = 1
    runs: int = 1
    """A row has this many."""

    def cut(self, tensor: SSAValue, axes: Axes) -> Tiler:
        if axes.columns is None:
            return super().cut(tensor, axes)
        length = axes.columns.extent.offset // self.runs
        runs, within = (
            map(canonical, split(axes.columns, length)) if length > 1 else (axes.columns, None)
        )
        tiler = Tiler(tensor, batch=axes.batch, rows=axes.rows, columns=runs, element=within)
        tiler.split("rows", m=self.rows)
        tiler.split("columns", slab=self.columns // self.run)
        if self.slab < self.columns:
            tiler.split("slab", run=self.slab // self.run)
        else:
            tiler.rename("slab", "run")
        if within and not within.is_reduction and "run" in tiler.names:
            tiler.rename(tiler.merge("run", "element"), "element")
        return tiler

    def spread(self, tiler: Tiler) -> None:
        tiler.split("m", row=ROWS, half=HALVES, warp=self.warps)
        tiler.rename("m", "band")
        if "element" in tiler.names:
            whole = self.run if "run" in tiler.names else self.slab
            tiler.split("element", pair=tiler.extent("element") * PAIR // whole, quad=QUAD)
            tiler.rename("element", "octet")

    def in_registers(self, lanes: ParallelType = ParallelType.VECTORIZE) -> Loops:
        *outer, octet, half, pair = super().in_registers(lanes).items()
        return dict([*outer, ("run", ParallelType.SERIAL), octet, half, pair])
