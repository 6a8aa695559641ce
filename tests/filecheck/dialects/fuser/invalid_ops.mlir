// RUN: not fuser-opt %s --split-input-file 2>&1 | filecheck %s

// Paired axes agree in number and, broadcasts aside, in extent.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.add: the operands must have one rank, or rank 0, not [1, 2]
func.func @f(%x: !fuser.tv<[M, 8], f32>, %row: !fuser.tv<[8], f32>) {
  %y = fuser.add %x, %row : !fuser.tv<[M, 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.add: the sizes along axis 1 differ
func.func @f(%x: !fuser.tv<[M, 8], f32>, %z: !fuser.tv<[M, 9], f32>) {
  %y = fuser.add %x, %z : !fuser.tv<[M, 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.reduce: the result type must list each axis of the operand
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.reduce add %x : !fuser.tv<[red 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.neg: gives !fuser.tv<[M, 8], f32>, not !fuser.tv<[M, 4], f32>
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.neg %x : !fuser.tv<[M, 4], f32>
  func.return
}

// -----

// Only a broadcast has an expanded extent.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.expand: gives !fuser.tv<[M, 8], f32>, not !fuser.tv<[M, expand 8], f32>
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.expand %x : !fuser.tv<[M, expand 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.expand: the sizes along axis 1 differ
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.expand %x : !fuser.tv<[M, 16], f32>
  func.return
}

// -----

// Siblings have one type and one domain, so they are scheduled alike.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.reduce: must have 3 result(s), with the same axes
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %mean, %m2, %n = fuser.reduce welford %x : !fuser.tv<[M, red 8], f32>, !fuser.tv<[M, red 8], f32>, !fuser.tv<[red M, 8], f32>
  func.return
}

// -----

// The IR has no implicit conversions.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.mul: the operands must have one type
func.func @f(%x: !fuser.tv<[M, 8], f32>, %z: !fuser.tv<[M, 8], f16>) {
  %y = fuser.mul %x, %z : !fuser.tv<[M, 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.reduce: cannot add in bf16: cast the operand first
func.func @f(%x: !fuser.tv<[8], bf16>) {
  %y = fuser.reduce add %x : !fuser.tv<[red 8], bf16>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.constant: 3000000000 is not a value of type i32
func.func @f() {
  %y = fuser.constant 3000000000 : !fuser.tv<[], i32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.reduce: the result type has no `red` axis
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.reduce add %x : !fuser.tv<[M, 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.squeeze: axis 1 is not a broadcast
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.squeeze %x axes [1] : !fuser.tv<[M], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.permute: [0, 0] is not a permutation of 2 axes
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.permute %x order [0, 0] : !fuser.tv<[M, 8], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.reshape: the shape [3, 3] does not have the operand's number of elements
func.func @f(%x: !fuser.tv<[8], f32>) {
  %y = fuser.reshape %x : !fuser.tv<[3, 3], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.slice: the bounds on axis 0 are out of range
func.func @f(%x: !fuser.tv<[8], f32>) {
  %y = fuser.slice %x start [4] stop [9] : !fuser.tv<[5], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.gather: the index must be an integer tensor, not f32
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.gather %x, %x axis 0 : !fuser.tv<[M, 8], f32>
  func.return
}

// -----

// Every size comes from an input.
// CHECK: .mlir:[[# @LINE + 2]]:3: error: no input gives the size K a value
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = fuser.iota : !fuser.tv<[sym K], i64>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 1]]:1: error: %x: an input has no reduction axes
func.func @f(%x: !fuser.tv<[M, red 8], f32>) {
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: arith.constant cannot stand in a fusion
func.func @f(%x: !fuser.tv<[M, 8], f32>) {
  %y = arith.constant 0 : i32
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.unfold: axis 0: the window's divisor must be at least 1
func.func @f(%x: !fuser.tv<[8], f32>) {
  %y = fuser.unfold %x axes [0] length [8] taps [2] divisor [0] : !fuser.tv<[8, 2], f32>
  func.return
}

// -----

// CHECK: .mlir:[[# @LINE + 2]]:3: error: fuser.reduce_taps: combines from 1 to 128 elements, not N
func.func @f(%x: !fuser.tv<[8, N], f32>) {
  %y = fuser.reduce_taps add %x axes [1] : !fuser.tv<[8], f32>
  func.return
}
