// RUN: fuser-opt %s --pass keep-buffers-narrow,keep-buffers-narrow | filecheck %s

// Only an 8-bit or 16-bit buffer that is walked a second time is forgotten, and only once.
// CHECK-NOT: nv.forget
// CHECK: loop.for i.0
// CHECK: nv.forget %narrow
// CHECK-NEXT: nv.forget %bytes
// CHECK-NEXT: loop.for i.1
// CHECK-NOT: nv.forget
func.func private @kernel() attributes {nv.launch = #fuser.bindings<[TIDx = 32]>} {
  %narrow = memref.alloca() : memref<64xbf16, "local">
  %bytes = memref.alloca() : memref<64xi8, "local">
  %once = memref.alloca() : memref<64xbf16, "local">
  %wide = memref.alloca() : memref<64xf32, "local">
  loop.for i.0 below 64 {
    %a = loop.load %wide at [i.0] : f32
    %b = loop.load %narrow at [i.0] : bf16
    %c = loop.load %bytes at [i.0] : i8
  }
  loop.for i.1 below 64 {
    %a = loop.load %narrow at [i.1] : bf16
    %b = loop.load %wide at [i.1] : f32
    %c = loop.load %once at [i.1] : bf16
    %d = loop.load %bytes at [i.1] : i8
  }
  func.return
}
