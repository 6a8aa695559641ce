// RUN: fuser-opt %s --split-input-file --pass isolate-updates | filecheck %s

// CHECK-LABEL: @reads_other_elements
// CHECK: %[[AHEAD:.*]] = fuser.segment_set %t
// CHECK: fuser.update %[[AHEAD]], %x
func.func @reads_other_elements(%x: !fuser.tv<[N, N], f32>) {
  %t = fuser.permute %x order [1, 0] : !fuser.tv<[N, N], f32>
  %u = fuser.update %t, %x : !fuser.tv<[N, N], f32>
  func.return
}

// -----

// CHECK-LABEL: @reader_goes_first
// CHECK-NOT: fuser.segment_set
// CHECK: fuser.update %sum, %y
// CHECK-NEXT: fuser.update %minus, %x
func.func @reader_goes_first(%x: !fuser.tv<[N], f32>, %y: !fuser.tv<[N], f32>) {
  %minus = fuser.neg %x : !fuser.tv<[N], f32>
  %u = fuser.update %minus, %x : !fuser.tv<[N], f32>
  %sum = fuser.add %x, %y : !fuser.tv<[N], f32>
  %v = fuser.update %sum, %y : !fuser.tv<[N], f32>
  func.return
}

// -----

// CHECK-LABEL: @swap
// CHECK: %[[OLD:.*]] = fuser.segment_set %x
// CHECK-NEXT: fuser.update %y, %x
// CHECK-NEXT: fuser.update %[[OLD]], %y
func.func @swap(%x: !fuser.tv<[N], f32>, %y: !fuser.tv<[N], f32>) {
  %u = fuser.update %y, %x : !fuser.tv<[N], f32>
  %v = fuser.update %x, %y : !fuser.tv<[N], f32>
  func.return
}

// -----

// Which elements a partial write replaces is not known, so all its reads of the target go ahead.
// CHECK-LABEL: @partial_write_of_own_elements
// CHECK: %[[VALUE:.*]] = fuser.segment_set %minus
// CHECK: fuser.update_at %[[VALUE]], %x
func.func @partial_write_of_own_elements(%x: !fuser.tv<[N], f32>, %at: !fuser.tv<[N], i64>) {
  %minus = fuser.neg %x : !fuser.tv<[N], f32>
  %u = fuser.update_at %minus, %x, %at axes [0] : !fuser.tv<[N], f32>
  func.return
}
