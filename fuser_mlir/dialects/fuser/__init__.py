"""The `fuser` dialect: math on tensors, each with its domains and its schedule."""

from xdsl.ir import Dialect

from fuser_mlir.dialects.attributes import PAYLOADS
from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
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
from fuser_mlir.dialects.fuser.pointwise import (
    ELEMENTWISE_OPS,
    CastOp,
    ConstantOp,
    CopyOp,
    ElementwiseOp,
    FullOp,
    IotaOp,
    SegmentSetOp,
    SizeOp,
)
from fuser_mlir.dialects.fuser.reduction import ReduceOp
from fuser_mlir.dialects.fuser.tensor_op import TensorOp
from fuser_mlir.dialects.fuser.types import ScalarType, TensorType, ValueType, type_of
from fuser_mlir.dialects.fuser.values import definition, describe, domain_of, set_domain

Fuser = Dialect(
    "fuser",
    [
        *ELEMENTWISE_OPS.values(),
        BroadcastOp,
        CastOp,
        CatOp,
        ConstantOp,
        CopyOp,
        ExpandOp,
        FullOp,
        GatherOp,
        IotaOp,
        PadOp,
        PermuteOp,
        ReduceOp,
        ReshapeOp,
        SegmentSetOp,
        SizeOp,
        SliceOp,
        SqueezeOp,
    ],
    [TensorType, ScalarType, DomainAttr, *PAYLOADS],
)

__all__ = [
    "ELEMENTWISE_OPS",
    "BroadcastOp",
    "CastOp",
    "CatOp",
    "ConstantOp",
    "CopyOp",
    "ElementwiseOp",
    "ExpandOp",
    "FullOp",
    "Fuser",
    "GatherOp",
    "IotaOp",
    "PadOp",
    "PermuteOp",
    "ReduceOp",
    "ReshapeOp",
    "ScalarType",
    "SegmentSetOp",
    "SizeOp",
    "SliceOp",
    "SqueezeOp",
    "TensorOp",
    "TensorType",
    "ValueType",
    "ViewOp",
    "definition",
    "describe",
    "domain_of",
    "set_domain",
    "type_of",
]
