"""Rewrites that run before segmentation, a file each."""

from xdsl.passes import ModulePass

from fuser_mlir.rewrites.presegment.cancel_split_cat import CancelSplitCatPass
from fuser_mlir.rewrites.presegment.cast_chains import CastChainsPass
from fuser_mlir.rewrites.presegment.common_subexpressions import CommonSubexpressionsPass
from fuser_mlir.rewrites.presegment.expand_powers import ExpandPowersPass
from fuser_mlir.rewrites.presegment.fuse_multiply_add import FuseMultiplyAddPass
from fuser_mlir.rewrites.presegment.hoist_picks import HoistPicksPass
from fuser_mlir.rewrites.presegment.infer_input_order import InferInputOrderPass
from fuser_mlir.rewrites.presegment.infer_layouts import InferLayoutsPass
from fuser_mlir.rewrites.presegment.isolate_updates import IsolateUpdatesPass
from fuser_mlir.rewrites.presegment.move_repeats import MoveRepeatsPass
from fuser_mlir.rewrites.presegment.one_hot_sums import OneHotSumsPass
from fuser_mlir.rewrites.presegment.one_pass_softmax import OnePassSoftmaxPass
from fuser_mlir.rewrites.presegment.prepare_aliases import PrepareAliasesPass
from fuser_mlir.rewrites.presegment.relax_precision import RelaxPrecisionPass
from fuser_mlir.rewrites.presegment.remove_broadcast_squeeze import RemoveBroadcastSqueezePass
from fuser_mlir.rewrites.presegment.remove_empty import RemoveEmptyPass
from fuser_mlir.rewrites.presegment.repeat_to_expand import RepeatToExpandPass
from fuser_mlir.rewrites.presegment.scatter_accumulate import ScatterAccumulatePass
from fuser_mlir.rewrites.presegment.scatter_winners import ScatterWinnersPass
from fuser_mlir.rewrites.presegment.trivial_contractions import TrivialContractionsPass
from fuser_mlir.rewrites.presegment.unify_extents import UnifyExtentsPass

PRESEGMENT_PASSES: list[type[ModulePass]] = [
    RemoveEmptyPass,
    UnifyExtentsPass,
    InferInputOrderPass,
    PrepareAliasesPass,
    TrivialContractionsPass,
    RepeatToExpandPass,
    CastChainsPass,
    CancelSplitCatPass,
    RemoveBroadcastSqueezePass,
    MoveRepeatsPass,
    ScatterAccumulatePass,
    ScatterWinnersPass,
    OneHotSumsPass,
    ExpandPowersPass,
    CommonSubexpressionsPass,
    OnePassSoftmaxPass,
    RelaxPrecisionPass,
    FuseMultiplyAddPass,
    HoistPicksPass,
    IsolateUpdatesPass,
    InferLayoutsPass,
]
