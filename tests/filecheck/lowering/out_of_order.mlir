// RUN: not fuser-opt %s --split-input-file --pass apply-schedule,segment,build-loops,allocate-buffers,flatten-indices,convert-to-gpu 2>&1 | filecheck %s
// Leaving out a pass that a kernel needs is an error, not a wrong kernel.

func.func @not_concretized(%n: !fuser.scalar<i64, n>) -> !fuser.tv<[sym n], i64> {
  // CHECK: error: %y: axis {{.*}} is symbolic: run concretize first
  %y = fuser.iota : !fuser.tv<[sym n], i64> domain<loop [BIDx: d0]>
  func.return %y : !fuser.tv<[sym n], i64>
}

// -----

!v = !fuser.tv<[4, 32], f32>
// CHECK: error: {{.*}}run insert-barriers first
func.func @no_barriers(%x: !v) -> !v {
  %e = fuser.exp %x : !v domain<loop [d0, TIDx: d1], memory shared>
  %y = fuser.neg %e : !v domain<loop [TIDx: d0, d1]>
  func.return %y : !v
}

// -----

// CHECK: error: loop.all_reduce must be lowered before convert-to-gpu
func.func @no_reductions(%x: !fuser.tv<[32], f32>) -> !fuser.tv<[red 32], f32> {
  %y = fuser.reduce add %x : !fuser.tv<[red 32], f32> domain<loop [TIDx: d0]>
  func.return %y : !fuser.tv<[red 32], f32>
}
