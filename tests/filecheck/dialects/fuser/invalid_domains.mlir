// RUN: not fuser-opt %s --split-input-file 2>&1 | filecheck %s

// An axis has one defining transform.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis a is defined twice
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a = merge(d0, d1), a = merge(d1, d0), loop [a]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis d2 is not defined
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [d0, d2]>
  func.return
}

// -----

// Extents agree with their transforms.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis {{.*}}: split factors must be positive
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a, b = split(d1, 0), loop [d0, a, b]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis i3: the parts of the split do not make up its source
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a, b = split(d1, 4, 3), loop [d0, a, b]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis i7: a loop or allocation axis can be padded but not sliced
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a = resize(d1, -1, 0), loop [d0, a]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis {{.*}}: a swizzled extent must be a constant power of two
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a = swizzle(d0, d1), loop [a, d1]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis {{.*}}: a reduction axis merges only with another
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.reduce add %x : !fuser.tv<[M, red 8], f32> domain<a = merge(d0, d1), loop [a]>
  func.return
}

// -----

// No domain lists an axis twice, or with its own ancestor.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: the loop domain {{.*}} covers axis i8 twice
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [d0, d1, d1]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: the loop domain {{.*}} covers axis i8 twice
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a, b = split(d1, 4), loop [d0, d1, a, b]>
  func.return
}

// -----

// The loop and the allocation domain leave nothing out.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: the loop domain {{.*}} leaves out axis i4
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<a, b = split(d1, 4), loop [d0, a]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: the allocation domain {{.*}} leaves out axis i8
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<allocation [d0]>
  func.return
}

// -----

// The logical domain derives from the root.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: the logical domain {{.*}} leaves out axis i2
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.reduce add %x : !fuser.tv<[M, red 4], f32> domain<root [M, 8], a, b = split(r1, 4), logical [r0, b]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis r3 derives from the root with the extent 2
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.reduce add %x : !fuser.tv<[M, red 3, 4], f32> domain<root [M, 8], a, b = split(r1, 4), logical [r0, a, b]>
  func.return
}

// -----

// Contiguity has a flag for each axis, which is n where nothing is stored.
// CHECK: .mlir:[[# @LINE + 1]]:1: error: %x: 1 contiguity flags for the axes
func.func @f(%x: !fuser.tv<[M, 8], f32> {fuser.domain = #fuser.domain<contiguity [t]>}) {
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 1]]:1: error: %x: axis i8: the contiguity flag is n exactly for broadcast and reduction axes
func.func @f(%x: !fuser.tv<[M, 8], f32> {fuser.domain = #fuser.domain<contiguity [t, n]>}) {
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis r8: the contiguity flag is n exactly
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.reduce add %x : !fuser.tv<[M, red 8], f32> domain<contiguity [t, t]>
  func.return
}

// -----

// A block, thread or device index is bound once.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis 1 of {{.*}}: TIDx is bound twice
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [TIDx: d0, TIDx: d1]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis 1 of {{.*}}: BIDy is bound twice
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [BIDy: d0, BIDy: d1]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis 1 of {{.*}}: DIDx is bound twice
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [DIDx: d0, DIDx: d1]>
  func.return
}

// -----

// Vectors and unrolled loops have constant extents.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis 1 of {{.*}}: Vectorize needs a constant extent
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [d1, Vectorize: d0]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis 0 of {{.*}}: Unroll needs a constant extent
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [Unroll: d0, d1]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: axis 0 of {{.*}}: no loop may lie inside a vectorized one
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<loop [Vectorize: d1, d0]>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: %y: the inline position 3 is outside the loop domain
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 8], f32> domain<inline 3>
  func.return
}
