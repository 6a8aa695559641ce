// RUN: fuser-opt %s --split-input-file --pass segment | filecheck %s

// CHECK-LABEL: func.func @prologue_and_epilogue_join_a_reduction(
// CHECK-NEXT: %y = host.call @{{\w+}}_segment0 %x : !fuser.tv<[64], f32>
// CHECK-NEXT: func.return %y
func.func @prologue_and_epilogue_join_a_reduction(%x: !fuser.tv<[64, 256], f32>) -> !fuser.tv<[64], f32> {
  %square = fuser.mul %x, %x : !fuser.tv<[64, 256], f32>
  %sum = fuser.reduce add %square : !fuser.tv<[64, red 256], f32>
  %y = fuser.sqrt %sum : !fuser.tv<[64], f32>
  func.return %y : !fuser.tv<[64], f32>
}

// -----

// CHECK-LABEL: func.func @a_marker_ends_a_segment(
// CHECK-NEXT: %cut = host.call @{{\w+}} %x
// CHECK-NEXT: %y = host.call @{{\w+}} %cut
// CHECK: private
// CHECK-NEXT: fuser.exp
// CHECK: private
// CHECK-NEXT: fuser.neg %cut
!v = !fuser.tv<[64], f32>
func.func @a_marker_ends_a_segment(%x: !v) -> !v {
  %e = fuser.exp %x : !v
  %cut = fuser.segment_set %e : !v
  %y = fuser.neg %cut : !v
  func.return %y : !v
}

// -----

// Each row needs the maxima of all rows, which other blocks compute. Only those cross the
// boundary, without their reduction axis: the cast and the broadcast are not stored.
// CHECK-LABEL: func.func @cheap_values_are_recomputed(
// CHECK-NEXT: %top = host.call @{{\w+}} %x : !fuser.tv<[2048], f32>{{$}}
// CHECK-NEXT: %y = host.call
// CHECK: private
// CHECK-NEXT: fuser.cast %x
// CHECK: private {{.*}}%top: !fuser.tv<[2048], f32>
// CHECK-DAG: fuser.cast %x
// CHECK-DAG: fuser.broadcast %top
!wide = !fuser.tv<[2048, 2048], f32>
func.func @cheap_values_are_recomputed(%x: !fuser.tv<[2048, 2048], bf16>) -> !wide {
  %wide = fuser.cast %x : !wide
  %top = fuser.reduce max %wide : !fuser.tv<[2048, red 2048], f32>
  %across = fuser.broadcast %top axes [0] : !fuser.tv<[1, 2048], f32>
  %y = fuser.sub %wide, %across : !wide
  func.return %y : !wide
}

// -----

// The last op cannot rejoin the first, because the marker lies between them.
// CHECK-LABEL: func.func @a_path_around_a_marker(
// CHECK-NEXT: host.call
// CHECK-NEXT: %y = host.call
// CHECK-NEXT: func.return %e, %y
!v = !fuser.tv<[64], f32>
func.func @a_path_around_a_marker(%x: !v) -> (!v, !v) {
  %e = fuser.exp %x : !v
  %cut = fuser.segment_set %e : !v
  %y = fuser.add %e, %cut : !v
  func.return %e, %y : !v, !v
}

// -----

// CHECK-LABEL: func.func @nothing_to_compute(
// CHECK-NEXT: func.return %x
!v = !fuser.tv<[64], f32>
func.func @nothing_to_compute(%x: !v) -> !v {
  %unused = fuser.exp %x : !v
  func.return %x : !v
}
