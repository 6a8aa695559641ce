"""`to_mlir` and `from_mlir`."""

import numpy as np
import pytest

from fuser_mlir import DataType, FuserError, FusionDefinition

NEGATE = """\
// Größe
func.func @f(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %y = fuser.neg %x : !fuser.tv<[N], f32>
  func.return %y : !fuser.tv<[N], f32>
}
"""


def test_a_definition_survives_the_trip():
    x = np.asfortranarray(np.arange(12, dtype=np.float32).reshape(3, 4))
    with FusionDefinition() as fd:
        tensor, width = fd.from_pytorch(x), fd.define_scalar(dtype=DataType.Int)
        scaled = fd.ops.mul(fd.ops.reshape(tensor, [-1, width]), 0.1)
        fd.add_output(fd.ops.max(scaled, [1]))
        fd.add_output(fd.ops.minimum(tensor, float("inf")))
    text = fd.to_mlir()
    copy = FusionDefinition.from_mlir(text)
    assert copy.to_mlir() == text
    tops, same = copy.execute([x, 6])
    np.testing.assert_array_equal(tops, np.float32([5, 11]) * np.float32(0.1))
    np.testing.assert_array_equal(same, x)
    fd.execute([x, 6])
    assert copy.fec.get_cuda_kernel([x, 6]) == fd.fec.get_cuda_kernel([x, 6])
    assert copy.to_mlir() == text, "running must leave the definition as it was"


def test_a_schedule_in_the_text_is_followed():
    schedule = "sched.split %y axis 0 by 48\nsched.parallelize %y axis 1 on TIDx\nfunc.return"
    fd = FusionDefinition.from_mlir(NEGATE.replace("func.return", schedule))
    x = np.arange(100, dtype=np.float32)
    np.testing.assert_array_equal(fd.execute([x])[0], -x)
    assert "__launch_bounds__(48)" in fd.fec.get_cuda_kernel([x])


def test_a_byte_order_mark_and_crlf_change_nothing():
    saved = "\ufeff" + NEGATE.replace("\n", "\r\n")
    assert (
        FusionDefinition.from_mlir(saved).to_mlir() == FusionDefinition.from_mlir(NEGATE).to_mlir()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NEGATE.replace("neg", "nag"), r":3:\d+: error: .*fuser.nag"),
        (NEGATE.replace("neg %x", "add %x"), ":3:3: error: fuser.add: takes 2 operands"),
        (NEGATE + NEGATE.replace("@f", "@g"), "one public func.func, not 2"),
    ],
    ids=["unknown op", "invalid op", "two functions"],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(FuserError, match=message):
        FusionDefinition.from_mlir(text)


DOUBLE = """builtin.module {
  func.func @double(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.add %x, %x : !fuser.tv<[M], f32>  // größer
    func.return %y : !fuser.tv<[M], f32>
  }
}
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DOUBLE + DOUBLE, ":7:1: .* a file holds one module"),
        (DOUBLE.replace("%y", "%größe"), ":3:8: .* 'ö' .* ASCII"),
        (DOUBLE.replace("    %y", "\xa0\xa0%y"), ":3:1: .* .no-break space"),
        (DOUBLE.replace("add %x", "add\u200b %x"), ":3:19: .* .zero width space"),
        (DOUBLE.replace("->", "\u2013>"), ":2:46: .* .en dash"),
        (DOUBLE.replace("%x, %x", "%x,, %x"), ":3:2.: error: (?!only comments)"),
    ],
    ids=["two modules", "accent", "no-break space", "invisible", "dash", "comment"],
)
def test_a_slip_in_a_file_is_named(text, message):
    with pytest.raises(FuserError, match=message):
        FusionDefinition.from_mlir(text)
