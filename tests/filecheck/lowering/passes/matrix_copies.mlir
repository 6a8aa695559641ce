// RUN: fuser-opt %s --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers,specialize-warps,circular-buffers,allocate-buffers,flatten-indices,lower-matrix-copies | filecheck %s

// Lane l names row l mod 8 of matrix l / 8, and the loops read the registers.
// CHECK: %[[REGISTERS:.*]] = memref.alloca() : memref<8xf16, "local">
// CHECK-NEXT: %[[ROW:.*]] = loop.value
// CHECK: nv.load_matrix %tile, %[[ROW]], %[[REGISTERS]], %{{.*}} count 4{{$}}
// CHECK-NEXT: loop.for [[MATRIX:i.[0-9]+]] below 4 kind Unroll
// CHECK-NEXT: loop.for [[PAIR:i.[0-9]+]] below 2 kind Vectorize
// CHECK-NEXT: loop.load %[[REGISTERS]] at [2 * [[MATRIX]] + [[PAIR]]]
func.func @rows(%x: !fuser.tv<[8, 32], f16>) -> !fuser.tv<[8, 32], f16> {
  %tile = fuser.copy %x : !fuser.tv<[8, 32], f16> domain<loop [TIDy: d0, d1], memory shared>
  %y = fuser.copy %tile : !fuser.tv<[8, 32], f16> domain<a, b = split(d1, 8), c, d = split(b, 2), loop [TIDy: d0, TIDx: c, Matrix: a, Matrix: d]>
  func.return %y : !fuser.tv<[8, 32], f16>
}
