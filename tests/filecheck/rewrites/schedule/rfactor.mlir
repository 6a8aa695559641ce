// RUN: fuser-opt %s --split-input-file --pass apply-schedule | filecheck %s

// CHECK-LABEL: @no_allocation
// CHECK-NEXT: %p = fuser.reduce add %x : !fuser.tv<[8, red 32, 4], f32> domain<root [8, 128], a0, a1 = split(r1, 4), logical [r0, a0, a1]>
// CHECK-NEXT: fuser.reduce add %p : !fuser.tv<[8, red 4], f32>{{$}}
func.func @no_allocation(%x: !fuser.tv<[8, 128], f32>) -> !fuser.tv<[8, red 128], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[8, red 128], f32>
  sched.split %s axis 1 by 4
  %p = sched.rfactor %s axes [1]
  func.return %s : !fuser.tv<[8, red 128], f32>
}

// -----
// CHECK-LABEL: @permuted_allocation
// CHECK-NEXT: !fuser.tv<[8, red 32, 4], f32> domain<{{.*}}, allocation [d1, d2, d0]>
// CHECK-NEXT: !fuser.tv<[8, red 4], f32> domain<allocation [d1, d0]>
func.func @permuted_allocation(%x: !fuser.tv<[8, 128], f32>) -> !fuser.tv<[8, red 128], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[8, red 128], f32> domain<allocation [d1, d0]>
  sched.split %s axis 1 by 4
  %p = sched.rfactor %s axes [1]
  func.return %s : !fuser.tv<[8, red 128], f32>
}

// -----
// CHECK-LABEL: @sharded_allocation
// CHECK-NEXT: !fuser.tv<[6, red 2, 4], f32> domain<{{.*}} = outer_split(d0, 2), {{.*}}allocation [DIDx: a2, a3, d1, d2], loop [DIDx: a2, a3, d1, d2], mesh [0, 1]>
// CHECK-NEXT: !fuser.tv<[6, red 4], f32> domain<a0, a1 = outer_split(d0, 2), allocation [DIDx: a0, a1, d1], loop [DIDx: a0, a1, d1], mesh [0, 1]>
func.func @sharded_allocation(%x: !fuser.tv<[6, 5], f32>) -> !fuser.tv<[6, red 5], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[6, red 5], f32> domain<p, q = outer_split(d0, 2), allocation [DIDx: p, q, d1], loop [DIDx: p, q, d1], mesh [0, 1]>
  sched.split %s axis 2 by 4
  %p = sched.rfactor %s axes [2]
  func.return %s : !fuser.tv<[6, red 5], f32>
}

// -----
// CHECK-LABEL: @across_devices
// CHECK-NEXT: !fuser.tv<[4, 2, red 3], f32> domain<{{.*}}, loop [d0, DIDx: d1, d2], mesh [0, 1]>
// CHECK-NEXT: !fuser.tv<[4, red 2], f32> domain<loop [d0, DIDx: d1], mesh [0, 1]>
func.func @across_devices(%x: !fuser.tv<[4, 6], f32>) -> !fuser.tv<[4, red 6], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[4, red 6], f32> domain<p, q = outer_split(d1, 2), loop [d0, DIDx: p, q], mesh [0, 1]>
  %p = sched.rfactor %s axes [2]
  func.return %s : !fuser.tv<[4, red 6], f32>
}

// -----
// CHECK-LABEL: @merge_takes_the_outer_slot
// CHECK-NEXT: !fuser.tv<[4, red 12, 5], f32> domain<{{.*}}, allocation [d0, d1, d2]>
// CHECK-NEXT: !fuser.tv<[4, red 5], f32> domain<allocation [d0, d1]>
func.func @merge_takes_the_outer_slot(%x: !fuser.tv<[4, 6, 10], f32>) -> !fuser.tv<[4, red 6, red 10], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[4, red 6, red 10], f32> domain<allocation [d2, d0, d1]>
  sched.merge %s outer 1 inner 2
  sched.split %s axis 1 by 5
  %p = sched.rfactor %s axes [1]
  func.return %s : !fuser.tv<[4, red 6, red 10], f32>
}

// -----
// CHECK-LABEL: @whole_axis
// CHECK-NEXT: !fuser.tv<[red 6, 10], f32>
// CHECK-NEXT: !fuser.tv<[red 10], f32>
func.func @whole_axis(%x: !fuser.tv<[6, 10], f32>) -> !fuser.tv<[red 6, red 10], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[red 6, red 10], f32>
  %p = sched.rfactor %s axes [0]
  func.return %s : !fuser.tv<[red 6, red 10], f32>
}

// -----
// CHECK-LABEL: @twice_on_the_rest
// CHECK-NEXT: %p = fuser.reduce add %x : !fuser.tv<[8, red 4, 32], f32> domain<{{.*}}allocation [d1, d2, d0]
// CHECK-NEXT: %q = fuser.reduce add %p : !fuser.tv<[8, red 8, 4], f32> domain<{{.*}}allocation [d1, d2, d0]>
// CHECK-NEXT: fuser.reduce add %q : !fuser.tv<[8, red 4], f32> domain<allocation [d1, d0]>
func.func @twice_on_the_rest(%x: !fuser.tv<[8, 128], f32>) -> !fuser.tv<[8, red 128], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[8, red 128], f32> domain<allocation [d1, d0]>
  sched.split %s axis 1 by 32
  sched.split %s axis 2 by 4
  %p = sched.rfactor %s axes [1]
  %q = sched.rfactor %s axes [1]
  func.return %s : !fuser.tv<[8, red 128], f32>
}

// -----
// CHECK-LABEL: @twice_on_the_producer
// CHECK-NEXT: %q = fuser.reduce add %x : !fuser.tv<[8, red 4, 8, 4], f32> domain<root [8, 128], {{.*}}allocation [d1, d2, d3, d0]>
// CHECK-NEXT: %p = fuser.reduce add %q : !fuser.tv<[8, red 8, 4], f32> domain<{{.*}}allocation [d1, d2, d0]>
// CHECK-NEXT: fuser.reduce add %p : !fuser.tv<[8, red 4], f32> domain<allocation [d1, d0]>
func.func @twice_on_the_producer(%x: !fuser.tv<[8, 128], f32>) -> !fuser.tv<[8, red 128], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[8, red 128], f32> domain<allocation [d1, d0]>
  sched.split %s axis 1 by 4
  %p = sched.rfactor %s axes [1]
  sched.split %p axis 1 by 8
  %q = sched.rfactor %p axes [1]
  func.return %s : !fuser.tv<[8, red 128], f32>
}
