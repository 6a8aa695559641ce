"""Refuses nvFuser's ops for block-scaled matrix products by name."""

from collections.abc import Callable
from typing import NoReturn

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.recording import reports_errors


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def op(*args: object, **kwargs: object) -> NoReturn:
        """Raises an error, since fuser-mlir does not support this op."""
        raise FuserError("is unsupported: fuser-mlir has no block-scaled matrix products")

    op.__name__ = op.__qualname__ = name
    return reports_errors(op)


scaled_mm = _unsupported("scaled_mm")
cutlass_nvfp4_grouped_mm = _unsupported("cutlass_nvfp4_grouped_mm")
preprocess_grouped_matmul_input_sf = _unsupported("preprocess_grouped_matmul_input_sf")
nv_block_quantize = _unsupported("nv_block_quantize")
nv_grouped_block_quantize = _unsupported("nv_grouped_block_quantize")
