"""What is remembered about axes and ops never stands in for something that only looks alike."""

import pytest

from fuser_mlir import FuserError
from fuser_mlir.analysis.axis_mapping.operand_map import operand_map
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.program import main_function
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.domain.axes.canonical import canonical
from fuser_mlir.domain.axes.iter_domain import Base, Merge, split
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.expr import symbol

TEXT = """
func.func @f(%x: !fuser.tv<[4, 4], f32>, %n: !fuser.tv<[4, 4], i32>) -> !fuser.tv<[4, 4], f32> {
  %p = fuser.permute %x order [1, 0] : !fuser.tv<[4, 4], f32>
  %y = fuser.add %p, %x : !fuser.tv<[4, 4], f32>
  func.return %y : !fuser.tv<[4, 4], f32>
}
"""


def test_a_new_object_at_an_old_address_is_no_hit():
    first = by_identity(lambda items: items[0])
    assert [first([n]) for n in range(40_000)] == list(range(40_000))


def test_equal_splits_that_divide_and_may_not_stay_apart():
    whole = Base(0, symbol("N"))
    exact, ragged = (Merge(*split(whole, 8, False, q)) for q in (symbol("M"), None))
    assert exact == ragged
    assert canonical(exact) == whole
    assert canonical(ragged) != whole


def test_an_op_that_changes_is_mapped_anew():
    permute = Subgraph.of(main_function(parse_module(TEXT))).ops[0]
    assert [axis.position for axis in operand_map(permute, 0).read.values()] == [1, 0]
    permute.update(order=(0, 1))
    assert [axis.position for axis in operand_map(permute, 0).read.values()] == [0, 1]


def test_an_op_that_changes_is_verified_anew():
    verify_module(module := parse_module(TEXT))
    function = main_function(module)
    Subgraph.of(function).ops[1].operands[1] = function.args[1]
    for _ in range(2):
        with pytest.raises(FuserError, match="must have one type"):
            verify_module(module)
