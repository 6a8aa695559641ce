// RUN: fuser-opt %s --split-input-file --pass remove-empty | filecheck %s

// CHECK-LABEL: @reductions_of_nothing
// CHECK-NEXT: [[START:%\w+]] = fuser.constant -inf
// CHECK-NEXT: fuser.full [[START]] : !fuser.tv<[4, 6], f32> domain<allocation [d1, d0]>
// CHECK-NEXT: fuser.constant nan
// CHECK-NOT: fuser.reduce
func.func @reductions_of_nothing(%x: !fuser.tv<[4, 0, 6], f32>) -> (!fuser.tv<[4, red 0, 6], f32>, !fuser.tv<[4, red 0, 6], f32>) {
  %top = fuser.reduce max %x : !fuser.tv<[4, red 0, 6], f32> domain<allocation [d2, d1, d0]>
  %mean, %m2, %count = fuser.reduce welford %x : !fuser.tv<[4, red 0, 6], f32>, !fuser.tv<[4, red 0, 6], f32>, !fuser.tv<[4, red 0, 6], f32>
  func.return %top, %mean : !fuser.tv<[4, red 0, 6], f32>, !fuser.tv<[4, red 0, 6], f32>
}

// -----

// CHECK-LABEL: @pad_and_cat
// CHECK-NEXT: %padded = fuser.full %fill : !fuser.tv<[3], f32>
// CHECK-NEXT: fuser.cat %y, %padded axis 0
func.func @pad_and_cat(%x: !fuser.tv<[0], f32>, %y: !fuser.tv<[2], f32>, %fill: !fuser.scalar<f32>) -> !fuser.tv<[5], f32> {
  %padded = fuser.pad %x, %fill before [1] after [2] : !fuser.tv<[3], f32>
  %joined = fuser.cat %y, %x, %padded axis 0 : !fuser.tv<[5], f32>
  func.return %joined : !fuser.tv<[5], f32>
}

// -----

// CHECK-LABEL: @not_known_to_be_empty
// CHECK-NEXT: fuser.reduce add %x
func.func @not_known_to_be_empty(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[red N], f32> {
  %total = fuser.reduce add %x : !fuser.tv<[red N], f32>
  func.return %total : !fuser.tv<[red N], f32>
}
