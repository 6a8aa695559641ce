// RUN: fuser-opt %s --split-input-file --pass reorder-sharded-axes | filecheck %s

// The source gets a local copy. The destination adopts the layout, unless it has declared another.
// CHECK-LABEL: @gather_columns
// CHECK-NEXT: %[[T:.*]] = fuser.copy %x {{.*}} allocation [d1, d0], loop [d0, DIDx: a0, a1]
// CHECK-NEXT: %free = fuser.copy %[[T]] : !fuser.tv<[4, 6], f32> domain<allocation [d1, d0], mesh [0, 1]>
// CHECK-NEXT: %[[U:.*]] = fuser.copy %x {{.*}} allocation [d1, d0], loop [d0, DIDx: a0, a1]
// CHECK-NEXT: %[[G:.*]] = fuser.copy %[[U]] : !fuser.tv<[4, 6], f32> domain<allocation [d1, d0], mesh [0, 1]>
// CHECK-NEXT: %rows = fuser.copy %[[G]] : !fuser.tv<[4, 6], f32> domain<allocation [d0, d1], mesh [0, 1]>
func.func @gather_columns(
    %x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [0, 1]>})
    -> (!fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>) {
  %free = fuser.copy %x : !fuser.tv<[4, 6], f32> domain<mesh [0, 1]>
  %rows = fuser.copy %x : !fuser.tv<[4, 6], f32> domain<allocation [d0, d1], mesh [0, 1]>
  func.return %free, %rows : !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>
}

// -----

// An axis of size 1 may stand before the gathered one.
// CHECK-LABEL: @already_legal
// CHECK-NEXT: %y = fuser.copy %x : !fuser.tv<[1, 2, 6], f32> domain<mesh [0, 1]>
// CHECK-NEXT: func.return
func.func @already_legal(%x: !fuser.tv<[1, 2, 6], f32> {fuser.domain = #fuser.domain<loop [d0, DIDx: d1, d2], mesh [0, 1]>}) -> !fuser.tv<[1, 2, 6], f32> {
  %y = fuser.copy %x : !fuser.tv<[1, 2, 6], f32> domain<mesh [0, 1]>
  func.return %y : !fuser.tv<[1, 2, 6], f32>
}

// -----

// CHECK-LABEL: @all_to_all
// CHECK-NEXT: fuser.reshape %x : !fuser.tv<[4, 2, 3], f32>
// CHECK-NEXT: fuser.copy {{.*}} allocation [d1, d0, d2], loop [DIDx: a0, a1, d1, d2]
// CHECK-NEXT: fuser.copy {{.*}} domain<loop [d0, DIDx: d1, d2], mesh [0, 1]>
// CHECK-NEXT: %y = fuser.reshape
func.func @all_to_all(
    %x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d0, 2), loop [DIDx: o, i, d1], mesh [0, 1]>}) -> !fuser.tv<[4, 6], f32> {
  %y = fuser.copy %x : !fuser.tv<[4, 6], f32> domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [0, 1]>
  func.return %y : !fuser.tv<[4, 6], f32>
}
