"""Turns values into signed integers that sort in the same order, and back.

A key holds its value in its upper bits. If the lower ones have room for the element's position, a
sort moves one integer for each element, and is stable as well.
"""

from xdsl.ir import SSAValue

from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.rewrites.expansion.tensors import State, Tensors, dtype_of, shape_of

_FLOAT_KEY_BITS = {DType.F64: 64, DType.F32: 32, DType.BF16: 16}
_OTHER_FLOAT_KEY_BITS = 19
"""As an f32, every other float has at most this many bits before a run of zeros."""


class SortKeys:
    """`position_bits` is the width of a position, or 0 if only the values are wanted."""

    def __init__(self, t: Tensors, dtype: DType, descending: bool, position_bits: int) -> None:
        self.t, self.dtype, self.descending = t, dtype, descending
        self.is_signed = dtype.numpy.kind == "i"
        self.key_type = DType.I64 if dtype.itemsize == 8 else DType.I32
        self.float_type = DType.F64 if dtype.itemsize == 8 else DType.F32
        self.width = 8 * self.key_type.itemsize
        float_bits = _FLOAT_KEY_BITS.get(dtype, _OTHER_FLOAT_KEY_BITS)
        self.spare = self.width - (float_bits if dtype.is_float else 8 * dtype.itemsize)
        # The two zeros must tie, so the sign of a zero travels below the position.
        self.tag_bits = position_bits and position_bits + dtype.is_float
        self.tag_type = DType.I32 if self.tag_bits < 32 else DType.I64
        self.is_packed = self.tag_bits <= self.spare
        self.is_widened = not self.is_packed and self.key_type is self.tag_type is DType.I32

    def encode(self, x: SSAValue, axis: int) -> State:
        t = self.t
        if self.dtype.is_float:
            x = t.cast(x, self.float_type)
        key = self._of_float(x) if self.dtype.is_float else self._of_integer(x)
        key = self._upper(t("bitwise_not", key) if self.descending else key)
        if not self.tag_bits:
            return [key]
        tag = t.positions(shape_of(x)[axis], axis, len(shape_of(x)), self.tag_type)
        if self.dtype.is_float:
            tag = t("add", t("add", tag, tag), t.cast(t("signbit", x), self.tag_type))
        if self.is_widened:
            key = t("bitwise_left_shift", t.cast(key, DType.I64), 32)
        if self.is_packed or self.is_widened:
            return [t("bitwise_or", key, t.cast(tag, dtype_of(key)))]
        return [key, t.expand(tag, shape_of(key))]

    def positions(self, state: State) -> SSAValue:
        tag = self._tag(state)
        return self.t.cast(self.t("bitwise_right_shift", tag, int(self.dtype.is_float)), DType.I64)

    def values(self, state: State) -> SSAValue:
        t, key = self.t, state[0]
        if self.is_widened:
            key = t.cast(t("bitwise_right_shift", key, 32), DType.I32)
        key = t("bitwise_not", key) if self.descending else key
        if not self.dtype.is_float:
            shift = "bitwise_right_shift" if self.is_signed else "logical_right_shift"
            return t.cast(t(shift, self._signed(key), self.spare), self.dtype)
        x = t.bitcast(self._upper(self._flip_negatives(key)), self.float_type)
        if self.tag_bits:
            is_negative = t("ne", t("bitwise_and", self._tag(state), 1), 0)
            x = t("where", t("bitwise_and", is_negative, t("eq", x, 0.0)), -0.0, x)
        return t.cast(x, self.dtype)

    def _of_float(self, x: SSAValue) -> SSAValue:
        """Any NaN becomes the largest key, which is itself the bits of a NaN."""
        t = self.t
        bits = t.bitcast(t("where", t("eq", x, 0.0), 0.0, x) if self.tag_bits else x, self.key_type)
        return t("where", t("ne", x, x), self.key_type.highest, self._flip_negatives(bits))

    def _of_integer(self, x: SSAValue) -> SSAValue:
        return self._signed(self.t("bitwise_left_shift", self.t.cast(x, self.key_type), self.spare))

    def _signed(self, key: SSAValue) -> SSAValue:
        """Moves an unsigned range onto the signed one, or back."""
        return key if self.is_signed else self.t("bitwise_xor", key, self.key_type.lowest)

    def _flip_negatives(self, bits: SSAValue) -> SSAValue:
        """Goes between sign and magnitude and an order like that of two's complement."""
        t = self.t
        sign = t("bitwise_right_shift", bits, self.width - 1)
        return t("bitwise_xor", bits, t("bitwise_and", sign, self.key_type.highest))

    def _upper(self, key: SSAValue) -> SSAValue:
        return self.t("bitwise_and", key, -1 << self.spare) if self.spare else key

    def _tag(self, state: State) -> SSAValue:
        if len(state) > 1:
            return state[1]
        return self.t("bitwise_and", state[0], (1 << self.tag_bits) - 1)
