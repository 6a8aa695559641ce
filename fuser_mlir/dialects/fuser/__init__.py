"""The `fuser` dialect holds math on tensors, each with its domains and its schedule."""

from xdsl.ir import Dialect

from fuser_mlir.dialects.fuser.accumulating import AccumulatingOp, LineOp, ScanOp, SortOp
from fuser_mlir.dialects.fuser.argsort import ArgsortOp
from fuser_mlir.dialects.fuser.attention import AttentionGradOp, AttentionOp, AttentionPartOp
from fuser_mlir.dialects.fuser.collective import CollectiveOp
from fuser_mlir.dialects.fuser.contraction import ContractOp, ProductOp
from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.fuser.effects import DrawOp, UpdateAllOp, UpdateAtOp, UpdateOp
from fuser_mlir.dialects.fuser.gradients import (
    CustomGradientOp,
    GradientMarkOp,
    GradientOp,
    StopGradientOp,
)
from fuser_mlir.dialects.fuser.library import LibraryOp, LibraryProductOp, LinearOp, MatmulOp
from fuser_mlir.dialects.fuser.movement import (
    BroadcastOp,
    CatOp,
    ExpandOp,
    FlipOp,
    GatherOp,
    PadOp,
    PermuteOp,
    ReshapeOp,
    SliceOp,
    SlicesOp,
    SqueezeOp,
    ViewOp,
)
from fuser_mlir.dialects.fuser.partial_product import PartialProductOp
from fuser_mlir.dialects.fuser.pointwise import (
    ELEMENTWISE_OPS,
    BitcastOp,
    CastOp,
    ConstantOp,
    CopyOp,
    ElementwiseOp,
    FullOp,
    IotaOp,
    NameSizeOp,
    SegmentSetOp,
    SizeOp,
)
from fuser_mlir.dialects.fuser.random import RandomBitsOp
from fuser_mlir.dialects.fuser.reduction import ReduceOp
from fuser_mlir.dialects.fuser.scatter import ScatterIntoOp, ScatterOp
from fuser_mlir.dialects.fuser.standalone import StandaloneOp
from fuser_mlir.dialects.fuser.tensor_op import TensorOp
from fuser_mlir.dialects.fuser.types import ScalarType, TensorType, ValueType, type_of
from fuser_mlir.dialects.fuser.values import definition, describe, domain_of, set_domain
from fuser_mlir.dialects.fuser.windows import ReduceTapsOp, UnfoldOp
from fuser_mlir.dialects.syntax.attributes import PAYLOADS

Fuser = Dialect(
    "fuser",
    [
        *ELEMENTWISE_OPS.values(),
        ArgsortOp,
        AttentionGradOp,
        AttentionOp,
        BitcastOp,
        BroadcastOp,
        CastOp,
        CatOp,
        CollectiveOp,
        ConstantOp,
        CopyOp,
        CustomGradientOp,
        DrawOp,
        ExpandOp,
        FlipOp,
        FullOp,
        GatherOp,
        GradientOp,
        SlicesOp,
        IotaOp,
        LinearOp,
        MatmulOp,
        NameSizeOp,
        PadOp,
        PartialProductOp,
        PermuteOp,
        RandomBitsOp,
        ReduceOp,
        ContractOp,
        ReshapeOp,
        ScanOp,
        ScatterIntoOp,
        ScatterOp,
        SegmentSetOp,
        SizeOp,
        SliceOp,
        UnfoldOp,
        ReduceTapsOp,
        SortOp,
        SqueezeOp,
        StopGradientOp,
        UpdateAllOp,
        UpdateAtOp,
    ],
    [TensorType, ScalarType, DomainAttr, *PAYLOADS],
)

__all__ = [
    "ELEMENTWISE_OPS",
    "AccumulatingOp",
    "ArgsortOp",
    "AttentionGradOp",
    "AttentionOp",
    "AttentionPartOp",
    "BitcastOp",
    "BroadcastOp",
    "CastOp",
    "CatOp",
    "CollectiveOp",
    "ConstantOp",
    "ContractOp",
    "CopyOp",
    "CustomGradientOp",
    "DrawOp",
    "ElementwiseOp",
    "ExpandOp",
    "FlipOp",
    "FullOp",
    "Fuser",
    "GatherOp",
    "GradientMarkOp",
    "GradientOp",
    "IotaOp",
    "LibraryOp",
    "LibraryProductOp",
    "LineOp",
    "LinearOp",
    "MatmulOp",
    "NameSizeOp",
    "PadOp",
    "PartialProductOp",
    "PermuteOp",
    "ProductOp",
    "RandomBitsOp",
    "ReduceOp",
    "ReduceTapsOp",
    "ReshapeOp",
    "ScalarType",
    "ScanOp",
    "ScatterIntoOp",
    "ScatterOp",
    "SegmentSetOp",
    "SizeOp",
    "SliceOp",
    "SlicesOp",
    "SortOp",
    "SqueezeOp",
    "StandaloneOp",
    "StopGradientOp",
    "TensorOp",
    "TensorType",
    "UnfoldOp",
    "UpdateAllOp",
    "UpdateAtOp",
    "UpdateOp",
    "ValueType",
    "ViewOp",
    "definition",
    "describe",
    "domain_of",
    "set_domain",
    "type_of",
]
