// RUN: fuser-opt %s --split-input-file --pass store-repeated-math | filecheck %s

// CHECK-LABEL: @costly_math_is_stored_in_its_narrowest_form
// CHECK: %[[STORED:.*]] = fuser.segment_set %half
// CHECK-NEXT: %wide = fuser.cast %[[STORED]]
func.func @costly_math_is_stored_in_its_narrowest_form(%x: !fuser.tv<[8192, 4096], f32>, %angle: !fuser.tv<[1, 4096], f32>) -> !fuser.tv<[8192, 4096], f32> {
  %c = fuser.cos %angle : !fuser.tv<[1, 4096], f32>
  %half = fuser.cast %c : !fuser.tv<[1, 4096], f16>
  %wide = fuser.cast %half : !fuser.tv<[1, 4096], f32>
  %y = fuser.mul %x, %wide : !fuser.tv<[8192, 4096], f32>
  func.return %y : !fuser.tv<[8192, 4096], f32>
}

// -----

// CHECK-LABEL: @cheap_math
// CHECK-NOT: fuser.segment_set
func.func @cheap_math(%x: !fuser.tv<[8192, 4096], f32>, %angle: !fuser.tv<[1, 4096], f32>) -> !fuser.tv<[8192, 4096], f32> {
  %c = fuser.neg %angle : !fuser.tv<[1, 4096], f32>
  %half = fuser.cast %c : !fuser.tv<[1, 4096], f16>
  %wide = fuser.cast %half : !fuser.tv<[1, 4096], f32>
  %y = fuser.mul %x, %wide : !fuser.tv<[8192, 4096], f32>
  func.return %y : !fuser.tv<[8192, 4096], f32>
}

// -----

// CHECK-LABEL: @too_little_work_for_a_launch
// CHECK-NOT: fuser.segment_set
func.func @too_little_work_for_a_launch(%x: !fuser.tv<[64, 4096], f32>, %angle: !fuser.tv<[1, 4096], f32>) -> !fuser.tv<[64, 4096], f32> {
  %c = fuser.cos %angle : !fuser.tv<[1, 4096], f32>
  %half = fuser.cast %c : !fuser.tv<[1, 4096], f16>
  %wide = fuser.cast %half : !fuser.tv<[1, 4096], f32>
  %y = fuser.mul %x, %wide : !fuser.tv<[64, 4096], f32>
  func.return %y : !fuser.tv<[64, 4096], f32>
}

// -----

// CHECK-LABEL: @each_vector_computes_it_once
// CHECK-NOT: fuser.segment_set
func.func @each_vector_computes_it_once(%x: !fuser.tv<[8192, 4096], f32>, %angle: !fuser.tv<[8192, 1], f32>) -> !fuser.tv<[8192, 4096], f32> {
  %c = fuser.cos %angle : !fuser.tv<[8192, 1], f32>
  %half = fuser.cast %c : !fuser.tv<[8192, 1], f16>
  %wide = fuser.cast %half : !fuser.tv<[8192, 1], f32>
  %y = fuser.mul %x, %wide : !fuser.tv<[8192, 4096], f32>
  func.return %y : !fuser.tv<[8192, 4096], f32>
}

// -----

// CHECK-LABEL: @no_repeats
// CHECK-NOT: fuser.segment_set
func.func @no_repeats(%x: !fuser.tv<[8192, 4096], f32>, %angle: !fuser.tv<[8192, 4096], f32>) -> !fuser.tv<[8192, 4096], f32> {
  %c = fuser.cos %angle : !fuser.tv<[8192, 4096], f32>
  %half = fuser.cast %c : !fuser.tv<[8192, 4096], f16>
  %wide = fuser.cast %half : !fuser.tv<[8192, 4096], f32>
  %y = fuser.mul %x, %wide : !fuser.tv<[8192, 4096], f32>
  func.return %y : !fuser.tv<[8192, 4096], f32>
}
