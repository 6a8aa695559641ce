// RUN: fuser-opt %s --pass allocate-buffers | filecheck %s
// RUN: fuser-opt %s --pass allocate-buffers,flatten-indices | filecheck %s --check-prefix FLAT

func.func private @kernel(%v: f32, %x: memref<?xf32>)
    attributes {nv.launch = #fuser.bindings<[BIDx = 7, TIDx = 32]>} {
  // Registers are private to a thread, and shared memory to a block.
  // CHECK: %local = memref.alloca() : memref<4xf32, "local">
  %local = loop.buffer shape [7, 32, 4] at [bid.x, tid.x, 0] : memref<?xf32, "local">
  // CHECK: %shared = memref.alloca() : memref<128xf32, "shared">
  // CHECK-NEXT: loop.view %shared strides [4, 1]
  %shared = loop.buffer shape [7, 32, 4] at [bid.x, tid.x, 0] : memref<?xf32, "shared">
  // FLAT-NOT: loop.view
  %matrix = loop.view %x strides [96, 1] : memref<?xf32>
  // CHECK: loop.for i.0
  loop.for i.0 below 4 {
    // The iterations of a loop around a buffer reuse it.
    // CHECK-NEXT: %inner = memref.alloca() : memref<2xf32, "local">
    %inner = loop.buffer shape [4, 2] at [i.0, 0] : memref<?xf32, "local">
    // CHECK: loop.store %v, %local{{.*}} at [i.0]
    loop.store %v, %local at [bid.x, tid.x, i.0]
    // CHECK-NEXT: loop.store %v, %shared{{.*}} at [tid.x, i.0]
    // FLAT: loop.store %v, %shared at [i.0 + 4 * tid.x]
    loop.store %v, %shared at [bid.x, tid.x, i.0]
    // A split and a merge that undo each other leave no division.
    // FLAT-NEXT: loop.store %v, %x at [32 * bid.x + tid.x]
    loop.store %v, %matrix at [(32 * bid.x + tid.x) floordiv 96, (32 * bid.x + tid.x) mod 96]
  }
  // Unrolled iterations overlap, so each has its own part of shared memory.
  // CHECK: %unrolled = memref.alloca() : memref<64xf32, "shared">
  // CHECK: loop.for i.1
  loop.for i.1 below 2 kind Unroll {
    %unrolled = loop.buffer shape [2, 32] at [i.1, tid.x] : memref<?xf32, "shared">
    loop.store %v, %unrolled at [i.1, tid.x]
  }
  func.return
}
