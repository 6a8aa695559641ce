"""Spreads scales over their blocks, and converts to and from the swizzled layout of block scales.

That layout pads a matrix of scales to tiles of 128 rows by 4 columns, and stores the tiles row by
row. In a tile, the scale at `[r, c]` lies at `16 * (r % 32) + 4 * (r // 32) + c`.
"""

from collections.abc import Sequence

from fuser_mlir.domain.symbolic.expr import Expr, IntLike, ceildiv, expr, maximum, minimum, product
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.ops import shapes
from fuser_mlir.frontend.recording import current
from fuser_mlir.frontend.values import TensorView, shape_of, size_value

TILE_ROWS, TILE_COLUMNS, _BAND = 128, 4, 32
_LARGEST_BLOCK = 1 << 30


def reshaped(x: TensorView, shape: Sequence[IntLike]) -> TensorView:
    return shapes.reshape(x, [size_value(expr(size)) for size in shape])


def require_zero(value: Expr, problem: str) -> None:
    """Refuses the sizes now, or when the fusion is called."""
    if value.constant:
        raise FuserError(problem)
    if value.constant is None:
        current().require(value, 0, 0, problem)


def spread(scale: TensorView, shape: Sequence[Expr], name: str) -> TensorView:
    """Repeats each scale over its block of a tensor with this shape. Broadcast axes stay."""
    for axis, (count, extent) in enumerate(zip(shape_of(scale), shape, strict=True)):
        if count in (1, extent):
            continue
        block = extent // maximum(count, 1)
        problem = f"axis {axis} of {name} must have one scale, or one for each 1, 2, 4, 8, ... "
        require_zero(extent - block * count, problem + "elements")
        is_odd = expr(_LARGEST_BLOCK) % maximum(block, 1)
        require_zero(is_odd * minimum(maximum(count - 1, 0), 1), problem + "elements")
        before, after = shape_of(scale)[:axis], shape_of(scale)[axis + 1 :]
        scale = shapes.broadcast(scale, [dim == axis + 1 for dim in range(scale.ndim + 1)])
        scale = shapes.expand(scale, [size_value(s) for s in (*before, count, block, *after)])
        scale = reshaped(scale, [*before, extent, *after])
    return scale


def swizzled(scales: TensorView) -> TensorView:
    """Returns a matrix with the padded shape, whose row-major order is the swizzled one."""
    *leading, columns = shape_of(scales)
    rows = product(leading)
    down, across = ceildiv(rows, TILE_ROWS), ceildiv(columns, TILE_COLUMNS)
    widths = 0, across * TILE_COLUMNS - columns, 0, down * TILE_ROWS - rows
    padded = shapes.pad(reshaped(scales, [rows, columns]), [size_value(expr(w)) for w in widths])
    tiles = reshaped(padded, [down, TILE_ROWS // _BAND, _BAND, across, TILE_COLUMNS])
    return reshaped(shapes.permute(tiles, [0, 3, 2, 1, 4]), shape_of(padded))


def unswizzled(scales: TensorView, shape: Sequence[Expr], name: str) -> TensorView:
    """Returns the matrices of this shape that a tensor of any shape holds in swizzled order."""
    *batch, rows, columns = shape
    down, across = ceildiv(rows, TILE_ROWS), ceildiv(columns, TILE_COLUMNS)
    padded = [*batch, down * TILE_ROWS, across * TILE_COLUMNS]
    require_zero(
        product(shape_of(scales)) - product(padded),
        f"{name} must hold a scale for each block, in swizzled tiles of {TILE_ROWS} rows by "
        f"{TILE_COLUMNS} blocks",
    )
    tiles = reshaped(
        scales, [product(batch) * down, across, _BAND, TILE_ROWS // _BAND, TILE_COLUMNS]
    )
    whole = reshaped(shapes.permute(tiles, [0, 3, 2, 1, 4]), padded)
    stops = [size_value(size) for size in shape]
    return shapes.slice_(whole, [0] * len(shape), stops, manual_normalization=True)
