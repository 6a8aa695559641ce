// RUN: fuser-opt %s --split-input-file --pass fold-cast-chains | filecheck %s

// CHECK-LABEL: @cancel_across_squeeze
// CHECK-NEXT: fuser.squeeze %x axes [1] : !fuser.tv<[N], f16>
// CHECK-NEXT: func.return
func.func @cancel_across_squeeze(%x: !fuser.tv<[N, 1], f16>) -> !fuser.tv<[N], f16> {
  %a = fuser.cast %x : !fuser.tv<[N, 1], f32>
  %b = fuser.squeeze %a axes [1] : !fuser.tv<[N], f32>
  %c = fuser.cast %b : !fuser.tv<[N], f16>
  func.return %c : !fuser.tv<[N], f16>
}

// -----
// CHECK-LABEL: @layout_survives
// CHECK-NEXT: fuser.reshape %x : !fuser.tv<[2, 3, 2, 2], f32> domain<allocation [d0, d2, d3, d1]>
// CHECK-NEXT: func.return
func.func @layout_survives(%x: !fuser.tv<[2, 3, 4], f32>) -> !fuser.tv<[2, 3, 2, 2], f32> {
  %a = fuser.cast %x : !fuser.tv<[2, 3, 4], f64>
  %b = fuser.reshape %a : !fuser.tv<[2, 3, 2, 2], f64>
  %c = fuser.cast %b : !fuser.tv<[2, 3, 2, 2], f32> domain<allocation [d0, d2, d3, d1]>
  func.return %c : !fuser.tv<[2, 3, 2, 2], f32>
}

// -----
// CHECK-LABEL: @sharding_survives
// CHECK-NEXT: fuser.cast %x : !fuser.tv<[24], f16>
// CHECK-NEXT: fuser.reshape {{.*}} domain<a0, a1 = outer_split(d1, 2), allocation [DIDx: a0, a1, d0], loop [DIDx: a0, d0, a1], mesh [0, 1]>
func.func @sharding_survives(%x: !fuser.tv<[24], f32>) -> !fuser.tv<[4, 6], f16> {
  %a = fuser.reshape %x : !fuser.tv<[4, 6], f32>
  %b = fuser.cast %a : !fuser.tv<[4, 6], f16> domain<p, q = outer_split(d1, 2), allocation [DIDx: p, q, d0], loop [DIDx: p, d0, q], mesh [0, 1]>
  func.return %b : !fuser.tv<[4, 6], f16>
}

// -----
// CHECK-LABEL: @reshape_is_an_output
// CHECK-NEXT: fuser.reshape %x : !fuser.tv<[2, 3, 2, 2], f32>
// CHECK-NEXT: fuser.cast {{.*}}, f64>
// CHECK-NEXT: fuser.cast {{.*}}, f32>
func.func @reshape_is_an_output(%x: !fuser.tv<[2, 3, 4], f32>) -> (!fuser.tv<[2, 3, 2, 2], f64>, !fuser.tv<[2, 3, 2, 2], f32>) {
  %a = fuser.cast %x : !fuser.tv<[2, 3, 4], f64>
  %b = fuser.reshape %a : !fuser.tv<[2, 3, 2, 2], f64>
  %c = fuser.cast %b : !fuser.tv<[2, 3, 2, 2], f32>
  func.return %b, %c : !fuser.tv<[2, 3, 2, 2], f64>, !fuser.tv<[2, 3, 2, 2], f32>
}

// -----
// CHECK-LABEL: @narrowing_goes_first
// CHECK-NEXT: fuser.cast %x : !fuser.tv<[24], f16>
// CHECK-NEXT: fuser.reshape {{.*}}<[4, 6], f16>
// CHECK-NEXT: fuser.reshape {{.*}}<[4, 2, 3], f16>
// CHECK-NEXT: func.return
func.func @narrowing_goes_first(%x: !fuser.tv<[24], f32>) -> !fuser.tv<[4, 2, 3], f16> {
  %a = fuser.cast %x : !fuser.tv<[24], f64>
  %b = fuser.reshape %a : !fuser.tv<[4, 6], f64>
  %c = fuser.cast %b : !fuser.tv<[4, 6], f32>
  %d = fuser.reshape %c : !fuser.tv<[4, 2, 3], f32>
  %e = fuser.cast %d : !fuser.tv<[4, 2, 3], f16>
  func.return %e : !fuser.tv<[4, 2, 3], f16>
}

// -----
// CHECK-LABEL: @widening_goes_last
// CHECK-NEXT: fuser.reshape %x : !fuser.tv<[4, 6], f16>
// CHECK-NEXT: fuser.cast {{.*}}<[4, 6], f64>
// CHECK-NEXT: func.return
func.func @widening_goes_last(%x: !fuser.tv<[24], f16>) -> !fuser.tv<[4, 6], f64> {
  %a = fuser.cast %x : !fuser.tv<[24], f32>
  %b = fuser.reshape %a : !fuser.tv<[4, 6], f32>
  %c = fuser.cast %b : !fuser.tv<[4, 6], f64>
  func.return %c : !fuser.tv<[4, 6], f64>
}

// -----
// CHECK-LABEL: @rounding_twice_stays
// CHECK-NEXT: fuser.cast {{.*}}, f32>
// CHECK-NEXT: fuser.cast {{.*}}, f16>
// CHECK-NEXT: fuser.cast {{.*}}, f64>
// CHECK-NEXT: func.return
func.func @rounding_twice_stays(%x: !fuser.tv<[N], f64>) -> !fuser.tv<[N], f64> {
  %a = fuser.cast %x : !fuser.tv<[N], f32>
  %b = fuser.cast %a : !fuser.tv<[N], f16>
  %c = fuser.cast %b : !fuser.tv<[N], f32>
  %d = fuser.cast %c : !fuser.tv<[N], f64>
  func.return %d : !fuser.tv<[N], f64>
}

// -----
// CHECK-LABEL: @incomparable_floats
// CHECK-NEXT: fuser.cast {{.*}}, f16>
// CHECK-NEXT: fuser.cast {{.*}}, bf16>
// CHECK-NEXT: fuser.cast {{.*}}, f32>
// CHECK-NEXT: func.return
func.func @incomparable_floats(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[N], f32> {
  %a = fuser.cast %x : !fuser.tv<[N], f64>
  %b = fuser.cast %a : !fuser.tv<[N], f16>
  %c = fuser.cast %b : !fuser.tv<[N], f32>
  %d = fuser.cast %c : !fuser.tv<[N], bf16>
  %e = fuser.cast %d : !fuser.tv<[N], f32>
  func.return %e : !fuser.tv<[N], f32>
}

// -----
// CHECK-LABEL: @through_complex
// CHECK-NEXT: fuser.cast {{.*}}, bf16>
// CHECK-NEXT: fuser.cast {{.*}}, f64>
// CHECK-NEXT: func.return
func.func @through_complex(%x: !fuser.tv<[N], i32>) -> !fuser.tv<[N], f64> {
  %a = fuser.cast %x : !fuser.tv<[N], f64>
  %b = fuser.cast %a : !fuser.tv<[N], complex128>
  %c = fuser.cast %b : !fuser.tv<[N], i64>
  %d = fuser.cast %c : !fuser.tv<[N], bf16>
  %e = fuser.cast %d : !fuser.tv<[N], f32>
  %f = fuser.cast %e : !fuser.tv<[N], f64>
  func.return %f : !fuser.tv<[N], f64>
}

// -----
// CHECK-LABEL: @output_in_the_middle
// CHECK-NEXT: fuser.cast {{.*}}, f64>
// CHECK-NEXT: fuser.cast {{.*}}, f16>
// CHECK-NEXT: fuser.cast {{.*}}, f32>
// CHECK-NEXT: func.return
func.func @output_in_the_middle(%x: !fuser.tv<[N], f32>) -> (!fuser.tv<[N], f64>, !fuser.tv<[N], f32>) {
  %a = fuser.cast %x : !fuser.tv<[N], f64>
  %b = fuser.cast %a : !fuser.tv<[N], f16>
  %c = fuser.cast %b : !fuser.tv<[N], f64>
  %d = fuser.cast %c : !fuser.tv<[N], f32>
  func.return %a, %d : !fuser.tv<[N], f64>, !fuser.tv<[N], f32>
}

// -----
// CHECK-LABEL: @integers_wrap_alike
// CHECK-NEXT: fuser.cast {{.*}}, i32>
// CHECK-NEXT: func.return
func.func @integers_wrap_alike(%x: !fuser.tv<[N], i64>) -> !fuser.tv<[N], i32> {
  %a = fuser.cast %x : !fuser.tv<[N], ui64>
  %b = fuser.cast %a : !fuser.tv<[N], i32>
  func.return %b : !fuser.tv<[N], i32>
}

// -----
// CHECK-LABEL: @output_stays_apart_from_the_input
// CHECK-NEXT: fuser.copy %x : !fuser.tv<[4, 6], f32> domain<allocation [d1, d0]>
// CHECK-NEXT: fuser.copy %x : !fuser.tv<[4, 6], f32>
// CHECK-NEXT: func.return
func.func @output_stays_apart_from_the_input(%x: !fuser.tv<[4, 6], f32>) -> (!fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>) {
  %a = fuser.cast %x : !fuser.tv<[4, 6], f64>
  %b = fuser.cast %a : !fuser.tv<[4, 6], f32> domain<allocation [d1, d0]>
  %c = fuser.cast %x : !fuser.tv<[4, 6], f32>
  func.return %b, %c : !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>
}

// -----
// CHECK-LABEL: @copy_vanishes
// CHECK-NEXT: fuser.cast %x : !fuser.tv<[4, 6], f16> domain<allocation [d1, d0]>
// CHECK-NEXT: func.return
func.func @copy_vanishes(%x: !fuser.tv<[4, 6], f32>) -> !fuser.tv<[4, 6], f16> {
  %a = fuser.copy %x : !fuser.tv<[4, 6], f32>
  %b = fuser.cast %a : !fuser.tv<[4, 6], f16> domain<allocation [d1, d0]>
  func.return %b : !fuser.tv<[4, 6], f16>
}

// -----
// CHECK-LABEL: @other_ops_block
// CHECK-NEXT: fuser.cast
// CHECK-NEXT: fuser.broadcast
// CHECK-NEXT: fuser.cast
// CHECK-NEXT: fuser.segment_set
// CHECK-NEXT: fuser.cast
func.func @other_ops_block(%x: !fuser.tv<[N], f16>) -> !fuser.tv<[1, N], f16> {
  %a = fuser.cast %x : !fuser.tv<[N], f64>
  %b = fuser.broadcast %a axes [0] : !fuser.tv<[1, N], f64>
  %c = fuser.cast %b : !fuser.tv<[1, N], f32>
  %d = fuser.segment_set %c : !fuser.tv<[1, N], f32>
  %e = fuser.cast %d : !fuser.tv<[1, N], f16>
  func.return %e : !fuser.tv<[1, N], f16>
}
