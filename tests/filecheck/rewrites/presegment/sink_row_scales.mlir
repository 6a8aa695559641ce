// RUN: fuser-opt %s --split-input-file --pass sink-row-scales | filecheck %s

// CHECK-LABEL: @the_rest_is_in_memory
// CHECK: %[[SUMS:.*]] = fuser.linear %x, %w approx
// CHECK-NEXT: %[[WIDE:.*]] = fuser.cast %[[SUMS]]
// CHECK: %[[SCALED:.*]] = fuser.mul %[[WIDE]]
// CHECK: fuser.add %[[SCALED]]
func.func @the_rest_is_in_memory(%x: !fuser.tv<[512, 256], bf16>, %w: !fuser.tv<[128, 256], bf16>, %bias: !fuser.tv<[128], bf16>) -> !fuser.tv<[512, 128, red 256], bf16> {
  %wide = fuser.cast %x : !fuser.tv<[512, 256], f32>
  %squares = fuser.mul %wide, %wide : !fuser.tv<[512, 256], f32>
  %sum = fuser.reduce add %squares : !fuser.tv<[512, red 256], f32>
  %sums = fuser.broadcast %sum axes [1] : !fuser.tv<[512, 1], f32>
  %epsilon = fuser.constant 1.0e-06 : !fuser.tv<[], f32>
  %positive = fuser.add %sums, %epsilon : !fuser.tv<[512, 1], f32>
  %s = fuser.rsqrt %positive : !fuser.tv<[512, 1], f32>
  %scaled = fuser.mul %wide, %s : !fuser.tv<[512, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[512, 256], bf16>
  %y = fuser.linear %h, %w, %bias approx : !fuser.tv<[512, 128, red 256], bf16>
  func.return %y : !fuser.tv<[512, 128, red 256], bf16>
}

// -----

// CHECK-LABEL: @sums_of_f16_stay_in_f32
// CHECK: %[[SUMS:.*]] = fuser.contract %x, %w
// CHECK: fuser.mul %[[SUMS]]
func.func @sums_of_f16_stay_in_f32(%x: !fuser.tv<[512, 256], f16>, %w: !fuser.tv<[128, 256], f16>) -> !fuser.tv<[512, 128, red 256], f16> {
  %wide = fuser.cast %x : !fuser.tv<[512, 256], f32>
  %s = fuser.constant 8.0 : !fuser.tv<[], f32>
  %scaled = fuser.div %wide, %s : !fuser.tv<[512, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[512, 256], f16>
  %y = fuser.linear %h, %w approx : !fuser.tv<[512, 128, red 256], f16>
  func.return %y : !fuser.tv<[512, 128, red 256], f16>
}

// -----

// CHECK-LABEL: @a_softmax_fits_f16
// CHECK: %[[TERMS:.*]] = fuser.cast %e
// CHECK: fuser.contract %[[TERMS]], %v
func.func @a_softmax_fits_f16(%q: !fuser.tv<[512, 128], f16>, %k: !fuser.tv<[256, 128], f16>, %v: !fuser.tv<[256, 128], f16>) -> !fuser.tv<[512, 128, red 256], f16> {
  %scores = fuser.linear %q, %k approx : !fuser.tv<[512, 256, red 128], f16>
  %x = fuser.cast %scores : !fuser.tv<[512, 256], f32>
  %peak = fuser.reduce max %x : !fuser.tv<[512, red 256], f32>
  %peaks = fuser.broadcast %peak axes [1] : !fuser.tv<[512, 1], f32>
  %shifted = fuser.sub %x, %peaks : !fuser.tv<[512, 256], f32>
  %e = fuser.exp %shifted : !fuser.tv<[512, 256], f32>
  %sum = fuser.reduce add %e : !fuser.tv<[512, red 256], f32>
  %sums = fuser.broadcast %sum axes [1] : !fuser.tv<[512, 1], f32>
  %p = fuser.div %e, %sums : !fuser.tv<[512, 256], f32>
  %h = fuser.cast %p : !fuser.tv<[512, 256], f16>
  %y = fuser.matmul %h, %v approx : !fuser.tv<[512, 128, red 256], f16>
  func.return %y : !fuser.tv<[512, 128, red 256], f16>
}

// -----

// CHECK-LABEL: @the_rest_might_overflow_f16
// CHECK: fuser.linear %h, %w
func.func @the_rest_might_overflow_f16(%x: !fuser.tv<[8, 256], f32>, %w: !fuser.tv<[128, 256], f16>) -> !fuser.tv<[8, 128, red 256], f16> {
  %s = fuser.constant 2.0 : !fuser.tv<[], f32>
  %scaled = fuser.mul %x, %s : !fuser.tv<[8, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[8, 256], f16>
  %y = fuser.linear %h, %w approx : !fuser.tv<[8, 128, red 256], f16>
  func.return %y : !fuser.tv<[8, 128, red 256], f16>
}

// -----

// CHECK-LABEL: @the_rest_would_still_need_a_kernel
// CHECK: fuser.linear %h, %w
func.func @the_rest_would_still_need_a_kernel(%x: !fuser.tv<[512, 256], f32>, %w: !fuser.tv<[128, 256], bf16>) -> !fuser.tv<[512, 128, red 256], bf16> {
  %s = fuser.constant 2.0 : !fuser.tv<[], f32>
  %scaled = fuser.mul %x, %s : !fuser.tv<[512, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[512, 256], bf16>
  %y = fuser.linear %h, %w approx : !fuser.tv<[512, 128, red 256], bf16>
  func.return %y : !fuser.tv<[512, 128, red 256], bf16>
}

// -----

// CHECK-LABEL: @the_operand_is_returned_too
// CHECK: fuser.linear %h, %w
func.func @the_operand_is_returned_too(%x: !fuser.tv<[8, 256], f32>, %w: !fuser.tv<[128, 256], bf16>) -> (!fuser.tv<[8, 128, red 256], bf16>, !fuser.tv<[8, 256], bf16>) {
  %s = fuser.constant 2.0 : !fuser.tv<[], f32>
  %scaled = fuser.mul %x, %s : !fuser.tv<[8, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[8, 256], bf16>
  %y = fuser.linear %h, %w approx : !fuser.tv<[8, 128, red 256], bf16>
  func.return %y, %h : !fuser.tv<[8, 128, red 256], bf16>, !fuser.tv<[8, 256], bf16>
}

// -----

// CHECK-LABEL: @roundings_must_stay
// CHECK: fuser.linear %h, %w
func.func @roundings_must_stay(%x: !fuser.tv<[8, 256], f32>, %w: !fuser.tv<[128, 256], bf16>) -> !fuser.tv<[8, 128, red 256], bf16> {
  %s = fuser.constant 2.0 : !fuser.tv<[], f32>
  %scaled = fuser.mul %x, %s : !fuser.tv<[8, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[8, 256], bf16>
  %y = fuser.linear %h, %w : !fuser.tv<[8, 128, red 256], bf16>
  func.return %y : !fuser.tv<[8, 128, red 256], bf16>
}

// -----

// CHECK-LABEL: @the_scale_may_be_infinite
// CHECK: fuser.linear %h, %w
func.func @the_scale_may_be_infinite(%x: !fuser.tv<[512, 256], bf16>, %s: !fuser.tv<[512, 1], f32>, %w: !fuser.tv<[128, 256], bf16>, %bias: !fuser.tv<[128], bf16>) -> !fuser.tv<[512, 128, red 256], bf16> {
  %wide = fuser.cast %x : !fuser.tv<[512, 256], f32>
  %scaled = fuser.mul %wide, %s : !fuser.tv<[512, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[512, 256], bf16>
  %y = fuser.linear %h, %w, %bias approx : !fuser.tv<[512, 128, red 256], bf16>
  func.return %y : !fuser.tv<[512, 128, red 256], bf16>
}

// -----

// CHECK-LABEL: @the_norm_is_that_of_a_column
// CHECK: fuser.linear %h, %w
func.func @the_norm_is_that_of_a_column(%x: !fuser.tv<[256, 256], bf16>, %w: !fuser.tv<[128, 256], bf16>, %bias: !fuser.tv<[128], bf16>) -> !fuser.tv<[256, 128, red 256], bf16> {
  %wide = fuser.cast %x : !fuser.tv<[256, 256], f32>
  %squares = fuser.mul %wide, %wide : !fuser.tv<[256, 256], f32>
  %sum = fuser.reduce add %squares : !fuser.tv<[red 256, 256], f32>
  %sums = fuser.broadcast %sum axes [1] : !fuser.tv<[256, 1], f32>
  %epsilon = fuser.constant 1.0e-06 : !fuser.tv<[], f32>
  %positive = fuser.add %sums, %epsilon : !fuser.tv<[256, 1], f32>
  %s = fuser.rsqrt %positive : !fuser.tv<[256, 1], f32>
  %scaled = fuser.mul %wide, %s : !fuser.tv<[256, 256], f32>
  %h = fuser.cast %scaled : !fuser.tv<[256, 256], bf16>
  %y = fuser.linear %h, %w, %bias approx : !fuser.tv<[256, 128, red 256], bf16>
  func.return %y : !fuser.tv<[256, 128, red 256], bf16>
}
