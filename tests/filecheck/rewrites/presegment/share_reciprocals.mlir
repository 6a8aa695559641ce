// RUN: fuser-opt %s --split-input-file --pass share-reciprocals | filecheck %s

// CHECK-LABEL: @shifted_and_rounded
// CHECK: fuser.div_invariant %x, %scale
func.func @shifted_and_rounded(%x: !fuser.tv<[M, N], f32>, %scale: !fuser.tv<[M, 1], f32>, %zero: !fuser.tv<[M, 1], f32>) -> !fuser.tv<[M, N], f32> {
  %q = fuser.div %x, %scale : !fuser.tv<[M, N], f32>
  %s = fuser.add %q, %zero : !fuser.tv<[M, N], f32>
  %r = fuser.round %s : !fuser.tv<[M, N], f32>
  func.return %r : !fuser.tv<[M, N], f32>
}

// -----

// CHECK-LABEL: @quotient_is_returned_too
// CHECK: fuser.div %x, %scale
func.func @quotient_is_returned_too(%x: !fuser.tv<[M, N], f32>, %scale: !fuser.tv<[M, 1], f32>) -> (!fuser.tv<[M, N], f8E4M3FN>, !fuser.tv<[M, N], f32>) {
  %q = fuser.div %x, %scale : !fuser.tv<[M, N], f32>
  %c = fuser.cast %q : !fuser.tv<[M, N], f8E4M3FN>
  func.return %c, %q : !fuser.tv<[M, N], f8E4M3FN>, !fuser.tv<[M, N], f32>
}

// -----

// CHECK-LABEL: @each_element_has_its_divisor
// CHECK: fuser.div %x, %y
func.func @each_element_has_its_divisor(%x: !fuser.tv<[N], f32>, %y: !fuser.tv<[N], f32>) -> !fuser.tv<[N], i8> {
  %q = fuser.div %x, %y : !fuser.tv<[N], f32>
  %c = fuser.cast %q : !fuser.tv<[N], i8>
  func.return %c : !fuser.tv<[N], i8>
}
