// RUN: fuser-opt %s --split-input-file --pass unroll-taps | filecheck %s

// CHECK-LABEL: @filter
// CHECK-NEXT: %taps = fuser.unfold %x, %zero axes [1] length [N] taps [3] offset [-1] : !fuser.tv<[M, N, 3], f32>
// CHECK-NEXT: %y = fuser.reduce_taps add %taps, %w axes [2] : !fuser.tv<[M, N], f32>
func.func @filter(%x: !fuser.tv<[M, N], f32>, %w: !fuser.tv<[M, 1, 3], f32>, %zero: !fuser.tv<[], f32>) -> !fuser.tv<[M, N, red 3], f32> {
  %taps = fuser.unfold %x, %zero axes [1] length [N] taps [3] offset [-1] : !fuser.tv<[M, N, 3], f32>
  %terms = fuser.mul %taps, %w : !fuser.tv<[M, N, 3], f32>
  %y = fuser.reduce add %terms : !fuser.tv<[M, N, red 3], f32>
  func.return %y : !fuser.tv<[M, N, red 3], f32>
}

// -----

// CHECK-LABEL: @keeps_its_layout
// CHECK: fuser.reduce_taps max %taps axes [2] : !fuser.tv<[M, N], f32> domain<allocation [d1, d0]>
func.func @keeps_its_layout(%x: !fuser.tv<[M, N], f32>) -> !fuser.tv<[M, N, red 3], f32> {
  %taps = fuser.unfold %x axes [1] length [N] taps [3] : !fuser.tv<[M, N, 3], f32>
  %y = fuser.reduce max %taps : !fuser.tv<[M, N, red 3], f32> domain<allocation [d1, d2, d0]>
  func.return %y : !fuser.tv<[M, N, red 3], f32>
}

// -----

// CHECK-LABEL: @over_the_positions
// CHECK: fuser.reduce max
func.func @over_the_positions(%x: !fuser.tv<[16], f32>) -> !fuser.tv<[red 8, 2], f32> {
  %taps = fuser.unfold %x axes [0] length [8] taps [2] stride [2] : !fuser.tv<[8, 2], f32>
  %y = fuser.reduce max %taps : !fuser.tv<[red 8, 2], f32>
  func.return %y : !fuser.tv<[red 8, 2], f32>
}

// -----

// CHECK-LABEL: @too_many_taps
// CHECK: fuser.reduce max
func.func @too_many_taps(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N, red 129], f32> {
  %taps = fuser.unfold %x axes [0] length [N] taps [129] : !fuser.tv<[N, 129], f32>
  %y = fuser.reduce max %taps : !fuser.tv<[N, red 129], f32>
  func.return %y : !fuser.tv<[N, red 129], f32>
}
