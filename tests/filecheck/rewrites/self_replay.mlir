// RUN: fuser-opt %s -p apply-schedule | filecheck %s

// The target is no neighbour of the source, and has other extents.
func.func @f(%x: !fuser.tv<[M, 64], f32>, %y: !fuser.tv<[8, N], f32>) -> (!fuser.tv<[M, 64], f32>, !fuser.tv<[8, N], f32>) {
  %a = fuser.neg %x : !fuser.tv<[M, 64], f32>
  %b = fuser.exp %y : !fuser.tv<[8, N], f32>
  sched.split %a axis 1 by 32
  sched.parallelize %a axis 2 on TIDx
  sched.reorder %a axes [0] to [1] allocation
  sched.self_replay %a, %b
  func.return %a, %b : !fuser.tv<[M, 64], f32>, !fuser.tv<[8, N], f32>
}

// CHECK: fuser.neg %x : !fuser.tv<[M, 64], f32> domain<a0, a1 = split(d1, 32), allocation [d1, d0], loop [d0, a0, TIDx: a1]>
// CHECK: fuser.exp %y : !fuser.tv<[8, N], f32> domain<a0, a1 = split(d1, 32), allocation [d1, d0], loop [d0, a0, TIDx: a1]>
