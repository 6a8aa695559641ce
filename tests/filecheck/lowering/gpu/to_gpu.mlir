// RUN: fuser-opt %s --split-input-file --pass fuser-pipeline | filecheck %s

// A run-time size becomes an argument, and a guard keeps the indices within 32 bits.
// CHECK: fuser.guards = {{.*}}N lt 2147483{{[0-9]+}}
// CHECK-LABEL: @small
// CHECK: "gpu.func"() <{function_type = (memref<?xf32>, memref<?xf32>, index) -> (), kernel}>
// CHECK-DAG: "gpu.block_id"
// CHECK-DAG: "gpu.thread_id"
// CHECK: scf.if
// CHECK: memref.load %x
// CHECK: nv.sizes = #fuser.words<[N]>, nv.index_bits = #fuser.int<32>
!v = !fuser.tv<[N], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[N = 1000]>} {
  func.func @small(%x: !v) -> !v {
    %y = fuser.neg %x : !v domain<a, b = split(d0, 128), loop [BIDx: a, TIDx: b]>
    func.return %y : !v
  }
}

// -----

// Each size fits in 32 bits, but the offsets do not.
// CHECK-LABEL: @large
// CHECK: nv.index_bits = #fuser.int<64>
!v = !fuser.tv<[65536, 65536], f32>
func.func @large(%x: !v) -> !v {
  %y = fuser.neg %x : !v domain<loop [BIDx: d0, d1]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: @shared_buffers_are_aligned
// CHECK: nv.shared offset 0 : memref<5xf32, "shared">
// CHECK: nv.shared offset 32 : memref<5xf32, "shared">
// CHECK: nv.shared_bytes = #fuser.int<52>
!v = !fuser.tv<[5], f32>
func.func @shared_buffers_are_aligned(%x: !v) -> !v {
  %a = fuser.exp %x : !v domain<memory shared>
  %b = fuser.sin %x : !v domain<memory shared>
  %y = fuser.sub %a, %b : !v
  func.return %y : !v
}
