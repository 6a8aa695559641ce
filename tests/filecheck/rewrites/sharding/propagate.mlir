// RUN: fuser-opt %s --split-input-file --pass propagate-shardings | filecheck %s

// Forward through a reshape and a reduction. An input gets a mesh but no split.
// CHECK-LABEL: @forward
// CHECK-SAME: %w: !fuser.tv<[8, 6], f32> {fuser.domain = #fuser.domain<mesh [0, 1]>}
// CHECK-NEXT: %y = {{.*}}outer_split(d1, 2), loop [d0, DIDx: a0, a1], mesh [0, 1]>
// CHECK-NEXT: %r = {{.*}}loop [d0, DIDx: d1, d2], mesh [0, 1]>
// CHECK-NEXT: %s = {{.*}}loop [d0, DIDx: d1, d2], mesh [0, 1]>
// CHECK-NEXT: %t = {{.*}} domain<mesh [0, 1]>
func.func @forward(
    %x: !fuser.tv<[8, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [0, 1]>},
    %w: !fuser.tv<[8, 6], f32>) -> !fuser.tv<[8], f32> {
  %y = fuser.mul %w, %x : !fuser.tv<[8, 6], f32>
  %r = fuser.reshape %y : !fuser.tv<[8, 2, 3], f32>
  %s = fuser.reduce add %r : !fuser.tv<[8, red 2, red 3], f32>
  %t = fuser.neg %s : !fuser.tv<[8], f32>
  func.return %t : !fuser.tv<[8], f32>
}

// -----

// Backward into a producer with no operand. A scalar gets no mesh, and an annotation stays.
// CHECK-LABEL: @backward
// CHECK-NEXT: %one = fuser.constant 1 : !fuser.tv<[], i64>{{$}}
// CHECK-NEXT: %i = {{.*}}loop [DIDx: a0, a1], mesh [0, 1]>
// CHECK-NEXT: %y = {{.*}}loop [DIDx: o, i], mesh [0, 1]>
// CHECK-NEXT: %z = {{.*}} domain<mesh [0, 1]>
func.func @backward() -> !fuser.tv<[8], i64> {
  %one = fuser.constant 1 : !fuser.tv<[], i64>
  %i = fuser.iota : !fuser.tv<[8], i64>
  %y = fuser.add %i, %one : !fuser.tv<[8], i64> domain<o, i = outer_split(d0, 2), loop [DIDx: o, i], mesh [0, 1]>
  %z = fuser.neg %y : !fuser.tv<[8], i64> domain<mesh [0, 1]>
  func.return %z : !fuser.tv<[8], i64>
}

// -----

// The weight goes first, and a mesh axis is used once.
// CHECK-LABEL: @weight_first
// CHECK-NEXT: %y = {{.*}}outer_split(d1, 2), loop [d0, DIDx: a0, a1, d2], mesh [0, 1]>
func.func @weight_first(
    %x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d0, 2), loop [DIDx: o, i, d1], mesh [0, 1]>},
    %w: !fuser.tv<[8, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d0, 2), loop [DIDx: o, i, d1], mesh [0, 1]>}) -> !fuser.tv<[4, 8, red 6], f32> {
  %y = fuser.linear %x, %w : !fuser.tv<[4, 8, red 6], f32>
  func.return %y : !fuser.tv<[4, 8, red 6], f32>
}
