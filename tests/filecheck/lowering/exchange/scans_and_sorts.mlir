// RUN: fuser-opt %s --split-input-file --pass pre-segment,segment,auto-schedule,build-loops | filecheck %s

// The producer and the consumer are computed in the scan's kernel.
// CHECK-LABEL: @running_sum
// CHECK: host.launch @running_sum_scan_cumsum_exp_log_k0 %x,
// CHECK-NEXT: func.return
// CHECK: math.exp
// CHECK: loop.scan_across add {{.*}} over [TIDx]
// CHECK: math.log
func.func @running_sum(%x: !fuser.tv<[64, 512], f32>) -> !fuser.tv<[64, 512], f32> {
  %e = fuser.exp %x : !fuser.tv<[64, 512], f32>
  %s = fuser.scan add %e axis 1 : !fuser.tv<[64, 512], f32>
  %l = fuser.log %s : !fuser.tv<[64, 512], f32>
  func.return %l : !fuser.tv<[64, 512], f32>
}

// -----

// CHECK-LABEL: @top_three
// CHECK: host.launch
// CHECK-NEXT: func.return
// CHECK: loop.sort_across {{.*}} over [TIDx] run 8 keep 4
func.func @top_three(%x: !fuser.tv<[2, 4000], f32>) -> !fuser.tv<[2, 3], i64> {
  %i = fuser.argsort %x axis 1 descending : !fuser.tv<[2, 3], i64>
  func.return %i : !fuser.tv<[2, 3], i64>
}
