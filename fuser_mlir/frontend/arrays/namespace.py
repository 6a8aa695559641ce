"""Assembles the namespace that `tensor.__array_namespace__()` returns."""

import math
from types import ModuleType, SimpleNamespace
from typing import Any

from fuser_mlir.domain.limits import MAX_RANK
from fuser_mlir.frontend.arrays.calling import named
from fuser_mlir.frontend.arrays.standard import FUNCTIONS
from fuser_mlir.frontend.arrays.standard.data_types import isdtype
from fuser_mlir.frontend.data_type import DataType, as_data_type
from fuser_mlir.frontend.recording import caller
from fuser_mlir.frontend.values.operator_methods import Operators

_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_TYPE_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint64 float32 float64 complex64 complex128"
_TYPES = {name: as_data_type(name) for name in _TYPE_NAMES.split()}
_DEFAULT_TYPES = {
    "real floating": DataType.Double,
    "complex floating": DataType.ComplexDouble,
    "integral": DataType.Int,
    "indexing": DataType.Int,
}


class Device:
    """All tensors of a fusion are on one device, which each call decides."""

    __torch_function__ = Operators.__torch_function__  # for `torch.arange(8, device=x.device)`

    @property
    def type(self) -> str:
        """This is "cpu" or "cuda", as `torch.autocast` takes it."""
        return found.device_type if (found := caller()) else "cuda"

    def __repr__(self) -> str:
        return "<the fusion's device>"


DEVICE = Device()


def _types(*, device: Any = None, kind: Any = None) -> dict[str, DataType]:
    return {name: dtype for name, dtype in _TYPES.items() if kind is None or isdtype(dtype, kind)}


_INFO = SimpleNamespace(
    capabilities=lambda: {
        "boolean indexing": False,
        "data-dependent shapes": False,
        "max dimensions": MAX_RANK,
    },
    default_device=lambda: DEVICE,
    default_dtypes=lambda *, device=None: dict(_DEFAULT_TYPES),
    devices=lambda: [DEVICE],
    dtypes=_types,
)
_NAMESPACE = ModuleType("fuser_mlir.array_api")
vars(_NAMESPACE).update(
    {name: named(name, function) for name, function in FUNCTIONS.items()},
    **_TYPES,
    **{name: getattr(math, name) for name in ("e", "inf", "nan", "pi")},
    float16=DataType.Half,
    bfloat16=DataType.BFloat16,
    newaxis=None,
    __array_api_version__=_VERSIONS[-1],
    __array_namespace_info__=lambda: _INFO,
)


def array_namespace(api_version: str | None) -> ModuleType:
    if api_version not in (None, *_VERSIONS):
        raise ValueError(f"the array API's version must be one of {', '.join(_VERSIONS)}")
    return _NAMESPACE
