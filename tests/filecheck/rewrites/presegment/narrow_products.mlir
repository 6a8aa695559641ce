// RUN: fuser-opt %s --split-input-file --pass narrow-products | filecheck %s

// CHECK-LABEL: @bare_integers_are_exact
// CHECK: fuser.contract %x, %w {{.*}} : !fuser.tv<[64, 32, red 200], i32>
func.func @bare_integers_are_exact(%x: !fuser.tv<[64, 200], i8>, %w: !fuser.tv<[32, 200], i8>) -> !fuser.tv<[64, 32, red 200], bf16> {
  %a = fuser.cast %x : !fuser.tv<[64, 200], bf16>
  %b = fuser.cast %w : !fuser.tv<[32, 200], bf16>
  %y = fuser.linear %a, %b : !fuser.tv<[64, 32, red 200], bf16>
  func.return %y : !fuser.tv<[64, 32, red 200], bf16>
}

// -----

// CHECK-LABEL: @floats_are_added_in_blocks_and_then_scaled
// CHECK: %[[BLOCKS:.*]] = fuser.contract {{.*}} : !fuser.tv<[64, 32, 4, red 128], f32>
// CHECK-NEXT: %[[SUMS:.*]] = fuser.reduce add %[[BLOCKS]]
// CHECK-NEXT: fuser.mul %[[SUMS]]
func.func @floats_are_added_in_blocks_and_then_scaled(%x: !fuser.tv<[64, 512], f8E4M3FN>, %s: !fuser.tv<[64, 1], f32>, %w: !fuser.tv<[32, 512], f8E4M3FN>) -> !fuser.tv<[64, 32, red 512], bf16> {
  %wide = fuser.cast %x : !fuser.tv<[64, 512], f32>
  %scaled = fuser.mul %wide, %s : !fuser.tv<[64, 512], f32>
  %a = fuser.cast %scaled : !fuser.tv<[64, 512], bf16>
  %b = fuser.cast %w : !fuser.tv<[32, 512], bf16>
  %y = fuser.linear %a, %b approx : !fuser.tv<[64, 32, red 512], bf16>
  func.return %y : !fuser.tv<[64, 32, red 512], bf16>
}

// -----

// CHECK-LABEL: @roundings_must_stay
// CHECK: fuser.linear %a, %b
func.func @roundings_must_stay(%x: !fuser.tv<[64, 512], f8E4M3FN>, %w: !fuser.tv<[32, 512], f8E4M3FN>) -> !fuser.tv<[64, 32, red 512], bf16> {
  %a = fuser.cast %x : !fuser.tv<[64, 512], bf16>
  %b = fuser.cast %w : !fuser.tv<[32, 512], bf16>
  %y = fuser.linear %a, %b : !fuser.tv<[64, 32, red 512], bf16>
  func.return %y : !fuser.tv<[64, 32, red 512], bf16>
}

// -----

// CHECK-LABEL: @terms_lie_apart_in_memory
// CHECK: fuser.matmul %a, %b
func.func @terms_lie_apart_in_memory(%x: !fuser.tv<[64, 512], i8>, %w: !fuser.tv<[512, 32], i8>) -> !fuser.tv<[64, 32, red 512], bf16> {
  %a = fuser.cast %x : !fuser.tv<[64, 512], bf16>
  %b = fuser.cast %w : !fuser.tv<[512, 32], bf16>
  %y = fuser.matmul %a, %b : !fuser.tv<[64, 32, red 512], bf16>
  func.return %y : !fuser.tv<[64, 32, red 512], bf16>
}

// -----

// CHECK-LABEL: @exact_in_bf16
// CHECK: %[[LEFT:.*]] = fuser.cast %a : !fuser.tv<[64, 32], bf16>
// CHECK: fuser.contract %[[LEFT]], %w
func.func @exact_in_bf16(%x: !fuser.tv<[64, 32], f4E2M1FN>, %s: !fuser.tv<[64, 32], f8E4M3FN>, %w: !fuser.tv<[48, 32], bf16>) -> !fuser.tv<[64, 48, red 32], f32> {
  %values = fuser.cast %x : !fuser.tv<[64, 32], f32>
  %scales = fuser.cast %s : !fuser.tv<[64, 32], f32>
  %a = fuser.mul %values, %scales : !fuser.tv<[64, 32], f32>
  %b = fuser.cast %w : !fuser.tv<[48, 32], f32>
  %y = fuser.linear %a, %b tf32 generated : !fuser.tv<[64, 48, red 32], f32>
  func.return %y : !fuser.tv<[64, 48, red 32], f32>
}

// -----

// CHECK-LABEL: @too_many_bits_for_bf16
// CHECK: fuser.linear %a, %b
func.func @too_many_bits_for_bf16(%x: !fuser.tv<[64, 32], f4E2M1FN>, %s: !fuser.tv<[64, 32], bf16>, %w: !fuser.tv<[48, 32], bf16>) -> !fuser.tv<[64, 48, red 32], f32> {
  %values = fuser.cast %x : !fuser.tv<[64, 32], f32>
  %scales = fuser.cast %s : !fuser.tv<[64, 32], f32>
  %a = fuser.mul %values, %scales : !fuser.tv<[64, 32], f32>
  %b = fuser.cast %w : !fuser.tv<[48, 32], f32>
  %y = fuser.linear %a, %b tf32 generated : !fuser.tv<[64, 48, red 32], f32>
  func.return %y : !fuser.tv<[64, 48, red 32], f32>
}
