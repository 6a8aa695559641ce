"""The `fuser` dialect holds math on tensors, each with its domains and its schedule."""

from xdsl.ir import Dialect

from fuser_mlir.dialects.fuser.attention import AttentionGradOp, AttentionOp, AttentionPartOp
from fuser_mlir.dialects.fuser.collective import CollectiveOp
from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.fuser.effects import DrawOp, UpdateOp
from fuser_mlir.dialects.fuser.library import ContractionOp, LibraryOp, LinearOp, MatmulOp
from fuser_mlir.dialects.fuser.movement import (
    BroadcastOp,
    CatOp,
    ExpandOp,
    GatherOp,
    PadOp,
    PermuteOp,
    ReshapeOp,
    SliceOp,
    SqueezeOp,
    ViewOp,
)
from fuser_mlir.dialects.fuser.partial_product import PartialProductOp
from fuser_mlir.dialects.fuser.pointwise import (
    ELEMENTWISE_OPS,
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
from fuser_mlir.dialects.fuser.standalone import ArgsortOp, ScanOp, ScatterOp, StandaloneOp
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
        BroadcastOp,
        CastOp,
        CatOp,
        CollectiveOp,
        ConstantOp,
        CopyOp,
        DrawOp,
        ExpandOp,
        FullOp,
        GatherOp,
        IotaOp,
        LinearOp,
        MatmulOp,
        NameSizeOp,
        PadOp,
        PartialProductOp,
        PermuteOp,
        RandomBitsOp,
        ReduceOp,
        ReshapeOp,
        ScanOp,
        ScatterOp,
        SegmentSetOp,
        SizeOp,
        SliceOp,
        UnfoldOp,
        ReduceTapsOp,
        SqueezeOp,
        UpdateOp,
    ],
    [TensorType, ScalarType, DomainAttr, *PAYLOADS],
)

__all__ = [
    "ELEMENTWISE_OPS",
    "ArgsortOp",
    "AttentionGradOp",
    "AttentionOp",
    "AttentionPartOp",
    "BroadcastOp",
    "CastOp",
    "CatOp",
    "CollectiveOp",
    "ConstantOp",
    "ContractionOp",
    "CopyOp",
    "DrawOp",
    "ElementwiseOp",
    "ExpandOp",
    "FullOp",
    "Fuser",
    "GatherOp",
    "IotaOp",
    "LibraryOp",
    "LinearOp",
    "MatmulOp",
    "NameSizeOp",
    "PadOp",
    "PartialProductOp",
    "PermuteOp",
    "RandomBitsOp",
    "ReduceOp",
    "ReduceTapsOp",
    "ReshapeOp",
    "ScalarType",
    "ScanOp",
    "ScatterOp",
    "SegmentSetOp",
    "SizeOp",
    "SliceOp",
    "SqueezeOp",
    "StandaloneOp",
    "TensorOp",
    "TensorType",
    "UnfoldOp",
    "UpdateOp",
    "ValueType",
    "ViewOp",
    "definition",
    "describe",
    "domain_of",
    "set_domain",
    "type_of",
]
