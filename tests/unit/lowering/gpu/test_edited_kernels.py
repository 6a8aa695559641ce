"""Lowered IR that was edited means what MLIR says, or is refused at the line of the op."""

import numpy as np
import pytest

from fuser_mlir import FuserError, FusionDefinition
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.lowering.cuda import spellings as cuda_spellings
from fuser_mlir.lowering.cuda.printer import print_cuda
from fuser_mlir.lowering.gpu.subset import SIGNATURES
from fuser_mlir.simulator import arithmetic

MODULE = """
func.func @f(%x: !fuser.tv<[8], i32>) -> !fuser.tv<[8], i32> {
  %y = host.alloc strides [1] : !fuser.tv<[8], i32>
  host.launch @kernel %x, %y
  func.return %y : !fuser.tv<[8], i32>
}
"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (memref<?xi32>, memref<?xi32>) -> (), kernel}> ({
  ^entry(%x: memref<?xi32>, %y: memref<?xi32>):
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %tid = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
    %i = memref.load %x[%tid] : memref<?xi32>
    %f = arith.sitofp %i : i32 to f32
    %b = arith.cmpi slt, %tid, %c1 : index
    %shared = nv.shared offset 0 : memref<8xi32, "shared">
    memref.store %i, %y[%tid] : memref<?xi32>
    STATEMENTS
    "gpu.return"() : () -> ()
  }) {sym_name = "kernel", nv.launch = #fuser.bindings<[TIDx = 8]>, nv.sizes = #fuser.words<[]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<64>} : () -> ()
}) : () -> ()
"""
LINE = MODULE[: MODULE.index("STATEMENTS")].count("\n") + 1
X = np.arange(-4, 4, dtype=np.int32)
LOOP = "scf.for %k = %c0 to %c1 step %c1"


def run(text):
    return FusionDefinition.from_mlir(text).execute([X])[0]


def refusals(text):
    """What the printer and a run each say."""
    for attempt in (lambda text: print_cuda(parse_module(text)), run):
        with pytest.raises(FuserError) as caught:
            attempt(text)
        yield caught.value


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("%r = arith.cmpi ult, %i, %i : i32", "arith.cmpi ult is not supported on (i32, i32)"),
        ("%r = arith.cmpi slt, %b, %b : i1", "arith.cmpi slt is not supported on (i1, i1)"),
        ("%r = arith.cmpf ult, %f, %f : f32", "arith.cmpf ult is not supported"),
        ("%r = arith.cmpf one, %f, %f : f32", "there are oeq, une"),
        ("%r = arith.cmpf ueq, %f, %f : f32", "arith.cmpf ueq"),
        ("%r = arith.bitcast %i : i32 to i32", "arith.bitcast"),
        ("%r = arith.uitofp %i : i32 to f32", "arith.uitofp"),
        ("%r = arith.sitofp %b : i1 to f32", "arith.sitofp"),
        ("%r = arith.fptoui %f : f32 to i32", "arith.fptoui"),
        ("%r = arith.extui %i : i32 to i64", "arith.extui"),
        ("%r = arith.extsi %b : i1 to i32", "arith.extsi"),
        ("%r = arith.trunci %i : i32 to i1", "arith.trunci"),
        ("%r = arith.trunci %i : i32 to i4", "the type i4"),
        ("%r = arith.minui %i, %i : i32", "arith.minui"),
        ("%r = arith.addi %b, %b : i1", "arith.addi"),
        ("%r = arith.maxnumf %f, %f : f32", "arith.maxnumf is not supported"),
        ("%r = arith.constant 4294967296 : index", "does not fit nv.index_bits"),
        ("%r = arith.constant dense<1.0> : vector<4xf32>", "arith.constant"),
        ("%r = vector.broadcast %f : f32 to vector<4xf32>", "vector.broadcast"),
        (
            "%z = arith.constant -0.0 : f32 %r = vector.broadcast %z : f32 to vector<4xf32>",
            "vector.broadcast",
        ),
        ("%r = vector.load %x[%c0] : memref<?xi32>, vector<3xi32>", "2, 4, 8 or 16"),
        ('%r = memref.alloca() : memref<2x2xf32, "local">', "one axis"),
        ('%r = memref.alloca() : memref<2xf32, strided<[2]>, "local">', "no layout"),
        ('%r = memref.alloca() : memref<2xf32, "shared">', "memref.alloca"),
        ('%r = nv.shared offset 16 : memref<4xi32, "shared">', "at least 32"),
        ('%r = nv.shared offset 32 : memref<9xi32, "shared">', "ends at byte 68"),
        ("%r = nv.intrinsic exit %f : f32", "nv.intrinsic exit"),
        ("%r = nv.intrinsic fmod %i, %i : i32", "nv.intrinsic fmod"),
        ("%r = nv.shuffle %f keep 31 flip 32 : f32", "from 0 to 31"),
        ("nv.atomic_add %f, %y, %tid", "nv.atomic_add"),
        (f"%r = {LOOP} iter_args(%s = %i) -> (i32) {{ scf.yield %s : i32 }}", "iter_args"),
        ("scf.for %k = %c0 to %c1 step %c0 { }", "a positive constant"),
        (f"{LOOP} {{ }} {{unsignedCmp}}", "unsignedCmp"),
        (f"{LOOP} {{ }} {{nv.unrol}}", "nv.unrol"),
        (
            "%r:2 = scf.if %b -> (i32, f32) { scf.yield %i, %f : i32, f32 }"
            " else { scf.yield %i, %f : i32, f32 }",
            "scf.if",
        ),
    ],
)
def test_an_op_outside_the_subset_is_refused_at_its_line(statement, message):
    for error in refusals(MODULE.replace("STATEMENTS", statement)):
        assert message in error.message
        assert error.location.line == LINE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("int<32>", "int<16>", "32 or 64"),
        ("TIDx = 8", "TIDx = 2048", "the limit is 1024"),
        ("TIDx = 8", "TIDx = N", "a positive number"),
        ("TIDx = 8", "TIDw = 8", "may give each of"),
        ("words<[]>", "words<[N]>", "one for each name"),
        ("nv.index_bits = #fuser.int<32>,", "", "needs nv.index_bits"),
        ("@kernel %x, %y", "@kernel %y, %y", "passed twice"),
        ("@kernel %x, %y", "@kernel %y", "the kernel takes"),
        ("@kernel %x, %y", "@kernel %x, %y, %y", "the kernel takes (global<i32>, global<i32>)"),
    ],
)
def test_a_kernel_that_cannot_be_launched_is_refused(old, new, message):
    for error in refusals(MODULE.replace("STATEMENTS", "").replace(old, new)):
        assert message in error.message
        assert error.location is not None


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("%d = arith.constant -3 : i32 %r = arith.floordivsi %i, %d : i32", X // -3),
        ("%d = arith.constant 3 : i32 %r = arith.floordivsi %i, %d : i32", X // 3),
        ("%d = arith.constant 3 : i32 %r = arith.divui %i, %d : i32", X.view(np.uint32) // 3),
        ("%r = arith.muli %i, %i overflow<nsw> : i32", X * X),
        (
            """%n = arith.index_cast %i : i32 to index
            scf.for %k = %c0 to %n step %c1 {
              %old = memref.load %y[%tid] : memref<?xi32>
              %new = arith.addi %old, %i : i32
              memref.store %new, %y[%tid] : memref<?xi32>
            }
            %r = memref.load %y[%tid] : memref<?xi32>""",
            X + np.maximum(X, 0) * X,
        ),
    ],
)
def test_an_op_in_the_subset_has_mlirs_meaning(statements, expected):
    store = "\nmemref.store %r, %y[%tid] : memref<?xi32>"
    np.testing.assert_array_equal(run(MODULE.replace("STATEMENTS", statements + store)), expected)


def test_all_arithmetic_in_the_subset_is_printed_and_simulated():
    spelled = {*cuda_spellings.EXPRESSIONS, *(op for op, _ in cuda_spellings.SPECIAL_EXPRESSIONS)}
    own_cases = ("arith.constant", "arith.bitcast")
    for name in SIGNATURES:
        op, _, variant = name.partition(" ")
        if op == "nv.intrinsic":
            assert variant in arithmetic.INTRINSICS
        elif op.startswith(("arith.", "math.")) and not variant and op not in own_cases:
            assert op in spelled and op in {*arithmetic.OPS, *arithmetic.CASTS}


@pytest.mark.parametrize(
    ("predicate", "operator"),
    [("oeq", "=="), ("une", "!="), ("olt", "<"), ("ole", "<="), ("ogt", ">"), ("oge", ">=")],
)
def test_a_comparison_is_printed_as_its_operator(predicate, operator):
    text = MODULE.replace("STATEMENTS", f"%r = arith.cmpf {predicate}, %f, %f : f32")
    assert f"= v2 {operator} v2;" in print_cuda(parse_module(text))
