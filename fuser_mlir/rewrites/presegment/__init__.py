"""These passes run before segmentation. Each is in the file of its name.

Three of nvFuser's passes have no counterpart, because their effect holds anyway. No pass need
assert that extents are positive, since that is a guard, which the simplifier reads. None promotes
`max` to a faster form, since an f32 `max` propagates NaN in one instruction. And none moves
gathers, since only the elements that a gather picks are computed, unless something else has them
stored.
"""

from xdsl.passes import ModulePass

from fuser_mlir.rewrites.expansion import ExpandOpsPass
from fuser_mlir.rewrites.isolate_updates import IsolateUpdatesPass
from fuser_mlir.rewrites.presegment.bound_masks import BoundMasksPass
from fuser_mlir.rewrites.presegment.cancel_split_cat import CancelSplitCatPass
from fuser_mlir.rewrites.presegment.chain_products import ChainProductsPass
from fuser_mlir.rewrites.presegment.choose_scatter_winners import ChooseScatterWinnersPass
from fuser_mlir.rewrites.presegment.expand_attention import ExpandAttentionPass
from fuser_mlir.rewrites.presegment.expand_powers import ExpandPowersPass
from fuser_mlir.rewrites.presegment.fold_cast_chains import FoldCastChainsPass
from fuser_mlir.rewrites.presegment.fold_one_hot_sums import FoldOneHotSumsPass
from fuser_mlir.rewrites.presegment.fuse_max_sum_exp import FuseMaxSumExpPass
from fuser_mlir.rewrites.presegment.fuse_multiply_add import FuseMultiplyAddPass
from fuser_mlir.rewrites.presegment.hoist_picks import HoistPicksPass
from fuser_mlir.rewrites.presegment.infer_input_order import InferInputOrderPass
from fuser_mlir.rewrites.presegment.infer_layouts import InferLayoutsPass
from fuser_mlir.rewrites.presegment.merge_duplicates import MergeDuplicatesPass
from fuser_mlir.rewrites.presegment.move_repeats import MoveRepeatsPass
from fuser_mlir.rewrites.presegment.narrow_products import NarrowProductsPass
from fuser_mlir.rewrites.presegment.pad_queries import PadQueriesPass
from fuser_mlir.rewrites.presegment.prepare_aliases import PrepareAliasesPass
from fuser_mlir.rewrites.presegment.raise_products import RaiseProductsPass
from fuser_mlir.rewrites.presegment.reduce_product_picks import ReduceProductPicksPass
from fuser_mlir.rewrites.presegment.regroup_cats import RegroupCatsPass
from fuser_mlir.rewrites.presegment.relax_precision import RelaxPrecisionPass
from fuser_mlir.rewrites.presegment.remove_broadcast_squeeze import RemoveBroadcastSqueezePass
from fuser_mlir.rewrites.presegment.remove_empty import RemoveEmptyPass
from fuser_mlir.rewrites.presegment.repeat_to_expand import RepeatToExpandPass
from fuser_mlir.rewrites.presegment.scatter_accumulate import ScatterAccumulatePass
from fuser_mlir.rewrites.presegment.share_operands import ShareOperandsPass
from fuser_mlir.rewrites.presegment.share_reciprocals import ShareReciprocalsPass
from fuser_mlir.rewrites.presegment.shift_by_peaks import ShiftByPeaksPass
from fuser_mlir.rewrites.presegment.simplify_contractions import SimplifyContractionsPass
from fuser_mlir.rewrites.presegment.sink_product_gathers import SinkProductGathersPass
from fuser_mlir.rewrites.presegment.sink_row_scales import SinkRowScalesPass
from fuser_mlir.rewrites.presegment.slice_products import SliceProductsPass
from fuser_mlir.rewrites.presegment.split_keys import SplitKeysPass
from fuser_mlir.rewrites.presegment.store_repeated_math import StoreRepeatedMathPass
from fuser_mlir.rewrites.presegment.transpose_filters import TransposeFiltersPass
from fuser_mlir.rewrites.presegment.unify_extents import UnifyExtentsPass
from fuser_mlir.rewrites.presegment.unroll_short_reductions import UnrollShortReductionsPass
from fuser_mlir.rewrites.presegment.unroll_taps import UnrollTapsPass

PRESEGMENT_PASSES: list[type[ModulePass]] = [
    RemoveEmptyPass,
    UnifyExtentsPass,
    InferInputOrderPass,
    PrepareAliasesPass,
    ExpandAttentionPass,
    ShareOperandsPass,
    SimplifyContractionsPass,
    RepeatToExpandPass,
    FoldCastChainsPass,
    CancelSplitCatPass,
    RegroupCatsPass,
    RemoveBroadcastSqueezePass,
    MoveRepeatsPass,
    ScatterAccumulatePass,
    ChooseScatterWinnersPass,
    FoldOneHotSumsPass,
    ExpandPowersPass,
    MergeDuplicatesPass,
    RaiseProductsPass,
    SliceProductsPass,
    SinkProductGathersPass,
    ShiftByPeaksPass,
    FuseMaxSumExpPass,
    RelaxPrecisionPass,
    NarrowProductsPass,
    SinkRowScalesPass,
    ChainProductsPass,
    PadQueriesPass,
    BoundMasksPass,
    SplitKeysPass,
    ShareReciprocalsPass,
    FuseMultiplyAddPass,
    HoistPicksPass,
    ReduceProductPicksPass,
    StoreRepeatedMathPass,
    UnrollTapsPass,
    UnrollShortReductionsPass,
    IsolateUpdatesPass,
    InferLayoutsPass,
    TransposeFiltersPass,
    ExpandOpsPass,
]
