// RUN: fuser-opt %s --split-input-file --pass unify-extents,merge-duplicates | filecheck %s

// CHECK-LABEL: @constant_or_earliest_symbol(%x: !fuser.tv<[M, 8], f32>, %y: !fuser.tv<[M, 8], f32>, %unrelated: !fuser.tv<[K], f32>)
func.func @constant_or_earliest_symbol(%x: !fuser.tv<[M, N], f32>, %y: !fuser.tv<[P, 8], f32>, %unrelated: !fuser.tv<[K], f32>) -> (!fuser.tv<[M, 8], f32>, !fuser.tv<[K], f32>) {
  %a = fuser.add %x, %y : !fuser.tv<[M, 8], f32>
  %n = fuser.neg %unrelated : !fuser.tv<[K], f32>
  func.return %a, %n : !fuser.tv<[M, 8], f32>, !fuser.tv<[K], f32>
}

// -----

// CHECK-LABEL: @duplicates
// CHECK-NEXT: %a = fuser.add %x, %y
// CHECK-NEXT: %laid_out = fuser.add %x, %y {{.*}} domain<allocation [d1, d0]>
// CHECK-NEXT: %second_output = fuser.add %x, %y
// CHECK-NEXT: fuser.neg %a
func.func @duplicates(%x: !fuser.tv<[4, 6], f32>, %y: !fuser.tv<[4, 6], f32>) -> (!fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>) {
  %a = fuser.add %x, %y : !fuser.tv<[4, 6], f32>
  %b = fuser.add %y, %x : !fuser.tv<[4, 6], f32>
  %laid_out = fuser.add %x, %y : !fuser.tv<[4, 6], f32> domain<allocation [d1, d0]>
  %second_output = fuser.add %x, %y : !fuser.tv<[4, 6], f32>
  %n = fuser.neg %b : !fuser.tv<[4, 6], f32>
  func.return %a, %laid_out, %second_output, %n : !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>, !fuser.tv<[4, 6], f32>
}
