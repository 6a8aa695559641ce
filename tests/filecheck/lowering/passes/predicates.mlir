// RUN: fuser-opt %s --split-input-file --pass settle-predicates | filecheck %s

// CHECK-LABEL: @checks_that_cannot_fail_go
func.func private @checks_that_cannot_fail_go(%x: memref<?xf32>, %y: memref<?xf32>)
    attributes {nv.launch = #fuser.bindings<[BIDx = 8, TIDx = 128]>} {
  // CHECK-NEXT: %v = loop.load %x at [128 * bid.x + tid.x] : f32
  // CHECK-NEXT: loop.if [128 * bid.x + tid.x < 1000] {
  loop.if [128 * bid.x + tid.x < 1024] {
    %v = loop.load %x at [128 * bid.x + tid.x] when [bid.x < 8] : f32
    loop.if [tid.x < 128, 128 * bid.x + tid.x < 1000] {
      // CHECK-NEXT: loop.store %v, %y at [128 * bid.x + tid.x]{{$}}
      loop.store %v, %y at [128 * bid.x + tid.x]
    }
  }
  func.return
}

// -----

// CHECK-LABEL: @each_element_has_one_writer
func.func private @each_element_has_one_writer(%v: f32, %global: memref<?xf32>)
    attributes {nv.launch = #fuser.bindings<[BIDx = 8, TIDx = 32, TIDy = 4]>} {
  %shared = memref.alloca() : memref<4xf32, "shared">
  %local = memref.alloca() : memref<1xf32, "local">
  // CHECK: loop.store %v, %global at [tid.y] when [bid.x == 0, tid.x == 0]
  loop.store %v, %global at [tid.y]
  // CHECK-NEXT: loop.store %v, %shared at [tid.y] when [tid.x == 0]
  loop.store %v, %shared at [tid.y]
  // CHECK-NEXT: loop.store %v, %local at [0]{{$}}
  loop.store %v, %local at [0]
  func.return
}
