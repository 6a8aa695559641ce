// RUN: fuser-opt %s --split-input-file --pass unswitch-loops | filecheck %s

// CHECK-LABEL: @the_last_iteration_decides
// CHECK-NEXT: loop.if [4 * tid.x < 98] {
// CHECK-NEXT: loop.for i.0 below 4
// CHECK-NEXT: loop.store
// CHECK: } else {
// CHECK-NEXT: loop.for i.0 below 4
// CHECK-NEXT: loop.if [i.0 + 4 * tid.x < 101]
func.func private @the_last_iteration_decides(%v: f32, %y: memref<?xf32>)
    attributes {nv.launch = #fuser.bindings<[TIDx = 32]>} {
  loop.for i.0 below 4 kind Unroll {
    loop.if [4 * tid.x + i.0 < 101] {
      loop.store %v, %y at [4 * tid.x + i.0]
    }
  }
  func.return
}

// -----

// Threads that took different branches would not meet at the barrier.
// CHECK-LABEL: @not_around_a_barrier
// CHECK-NEXT: loop.for i.0 below 4
// CHECK-NEXT: loop.if
// CHECK-NOT: else
func.func private @not_around_a_barrier(%v: f32, %y: memref<?xf32>)
    attributes {nv.launch = #fuser.bindings<[TIDx = 32]>} {
  loop.for i.0 below 4 kind Unroll {
    loop.if [4 * tid.x + i.0 < 101] {
      loop.store %v, %y at [4 * tid.x + i.0]
    }
    "gpu.barrier"() : () -> ()
  }
  func.return
}
