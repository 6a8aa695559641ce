"""This table has the derivative rule of each op that can pass a gradient on."""

from fuser_mlir.dialects import fuser
from fuser_mlir.rewrites.autodiff.rules import (
    attention,
    elementwise,
    indexing,
    movement,
    products,
    reductions,
    scans,
    windows,
)
from fuser_mlir.rewrites.autodiff.step import Rule

RULES: dict[type[fuser.TensorOp], Rule] = {
    **{fuser.ELEMENTWISE_OPS[name]: elementwise.elementwise for name in elementwise.DERIVATIVES},
    fuser.CastOp: movement.cast,
    fuser.CopyOp: movement.unchanged,
    fuser.SegmentSetOp: movement.unchanged,
    fuser.FullOp: movement.repeated,
    fuser.ExpandOp: movement.repeated,
    fuser.BroadcastOp: movement.broadcast,
    fuser.SqueezeOp: movement.squeeze,
    fuser.PermuteOp: movement.permute,
    fuser.FlipOp: movement.flip,
    fuser.ReshapeOp: movement.reshape,
    fuser.SliceOp: movement.resize,
    fuser.PadOp: movement.resize,
    fuser.CatOp: movement.cat,
    fuser.ReduceOp: reductions.reduction,
    fuser.ScanOp: scans.scan,
    fuser.GatherOp: indexing.gather,
    fuser.SlicesOp: indexing.slices,
    fuser.ScatterOp: indexing.scatter,
    fuser.UnfoldOp: windows.unfold,
    fuser.MatmulOp: products.matmul,
    fuser.LinearOp: products.linear,
    fuser.ContractOp: products.contract,
    fuser.AttentionOp: attention.attention,
}
