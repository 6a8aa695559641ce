// RUN: fuser-opt %s --split-input-file --pass apply-schedule,segment,build-loops,settle-predicates,insert-barriers | filecheck %s

// The second barrier keeps the next iteration from overwriting what is still being read.
// CHECK-LABEL: @transpose_in_a_loop
// CHECK: loop.for i.0 below 3
// CHECK: loop.store %{{.*}}, %tile
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: loop.load %tile
// CHECK: gpu.barrier
// CHECK-NEXT: }
// CHECK-NEXT: func.return
!v = !fuser.tv<[3, 8, 8], f32>
func.func @transpose_in_a_loop(%x: !v) -> !v {
  %tile = fuser.copy %x : !v domain<loop [d0, TIDy: d1, TIDx: d2], memory shared, inline 1>
  %y = fuser.neg %tile : !v domain<loop [d0, TIDx: d1, TIDy: d2]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: @each_thread_reads_its_own
// CHECK-NOT: barrier
!v = !fuser.tv<[3, 8, 8], f32>
func.func @each_thread_reads_its_own(%x: !v) -> !v {
  %tile = fuser.copy %x : !v domain<loop [d0, TIDy: d1, TIDx: d2], memory shared, inline 1>
  %y = fuser.neg %tile : !v domain<loop [d0, TIDy: d1, TIDx: d2]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: @across_blocks
// CHECK: loop.store
// CHECK-NEXT: nv.grid_barrier
// CHECK-NEXT: loop.load
// CHECK-NOT: barrier
!v = !fuser.tv<[8, 8], f32>
func.func @across_blocks(%x: !v) -> !v {
  %tile = fuser.copy %x : !v domain<loop [BIDx: d0, TIDx: d1], memory global>
  %y = fuser.neg %tile : !v domain<loop [TIDx: d0, BIDx: d1]>
  func.return %y : !v
}
