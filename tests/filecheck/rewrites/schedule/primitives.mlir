// RUN: fuser-opt %s --split-input-file --pass apply-schedule | filecheck %s

// CHECK-LABEL: @split
// CHECK-SAME: fuser.scheduler
// CHECK-NEXT: domain<a0, a1 = outer_split(d0, 2), a2, a3 = split(d1, 4), loop [a0, a1, a2, a3]>
func.func @split(%x: !fuser.tv<[M, 6], f32>) -> !fuser.tv<[M, 6], f32> {
  %y = fuser.neg %x : !fuser.tv<[M, 6], f32>
  sched.split %y axis -1 by 4
  sched.split %y axis 0 by 2 outer
  func.return %y : !fuser.tv<[M, 6], f32>
}

// -----

// CHECK-LABEL: @merge_and_reorder
// CHECK-NEXT: domain<a0 = merge(d2, d0), loop [d1, a0]>
func.func @merge_and_reorder(%x: !fuser.tv<[2, 3, 5], f32>) -> !fuser.tv<[2, 3, 5], f32> {
  %y = fuser.neg %x : !fuser.tv<[2, 3, 5], f32>
  sched.merge %y outer 2 inner 0
  sched.reorder %y axes [0] to [1]
  func.return %y : !fuser.tv<[2, 3, 5], f32>
}

// -----

// CHECK-LABEL: @skew_and_parallelize
// CHECK-NEXT: domain<a0 = skew(d1, d0, 7, 4), loop [BIDx: d0, a0]>
func.func @skew_and_parallelize(%x: !fuser.tv<[M, 7], f32>) -> !fuser.tv<[M, 7], f32> {
  %y = fuser.neg %x : !fuser.tv<[M, 7], f32>
  sched.skew %y axis 1 row 0 stride 7 width 4
  sched.parallelize %y axis 0 on BIDx
  func.return %y : !fuser.tv<[M, 7], f32>
}

// -----

// CHECK-LABEL: @allocation_leaves_the_loops_alone
// CHECK-NEXT: %padded = fuser.copy %x {{.*}} domain<a0 = resize(d1, 0, 1), allocation [d0, a0], memory shared>
// CHECK-NEXT: %swizzled = fuser.neg %padded {{.*}} domain<a0 = swizzle(d1, d0), allocation [a0, d0], memory shared>
// CHECK-NEXT: %y = fuser.abs %swizzled {{.*}} domain<a0, a1 = split(d0, 4), a2 = merge(a1, d1), allocation [a0, a2]>
func.func @allocation_leaves_the_loops_alone(%x: !fuser.tv<[8, 8], f32>) -> !fuser.tv<[8, 8], f32> {
  %swizzled = fuser.neg %x : !fuser.tv<[8, 8], f32>
  %y = fuser.abs %swizzled : !fuser.tv<[8, 8], f32>
  %padded = sched.cache_after %x
  sched.set_memory %padded to shared
  sched.resize %padded axis 1 left 0 right 1 allocation
  sched.set_memory %swizzled to shared
  sched.swizzle %swizzled axis 1 row 0 allocation
  sched.reorder %swizzled axes [1] to [0] allocation
  sched.split %y axis 0 by 4 allocation
  sched.merge %y outer 1 inner 2 allocation
  func.return %y : !fuser.tv<[8, 8], f32>
}

// -----

// CHECK-LABEL: @caches
// CHECK-NEXT: %loaded = fuser.copy %x {{.*}} domain<memory local>
// CHECK-NEXT: %a = fuser.neg %x
// CHECK-NEXT: %returned = fuser.copy %a
// CHECK-NEXT: %computed = fuser.add %a, %loaded {{.*}} domain<memory local>
// CHECK-NEXT: %b = fuser.copy %computed
// CHECK-NEXT: func.return %returned, %b
func.func @caches(%x: !fuser.tv<[8], f32>) -> (!fuser.tv<[8], f32>, !fuser.tv<[8], f32>) {
  %a = fuser.neg %x : !fuser.tv<[8], f32>
  %b = fuser.add %a, %x : !fuser.tv<[8], f32>
  %loaded = sched.cache_after %x, %b
  %returned = sched.cache_fork %a
  %computed = sched.cache_before %b
  func.return %a, %b : !fuser.tv<[8], f32>, !fuser.tv<[8], f32>
}

// -----

// CHECK-LABEL: @followers
// CHECK-NEXT: %sum = {{.*}} domain<a0, a1 = split(d2, 4), loop [BIDx: a0, d0, a1, d1], inline 1>
// CHECK-NEXT: %y = {{.*}} loop [BIDx: a0, d0, TIDx: a1]>
func.func @followers(%x: !fuser.tv<[8, 5, 12], f32>) -> !fuser.tv<[8, 12], f32> {
  %sum = fuser.reduce add %x : !fuser.tv<[8, red 5, 12], f32>
  %y = fuser.neg %sum : !fuser.tv<[8, 12], f32>
  sched.split %y axis 1 by 4
  sched.reorder %y axes [1] to [0]
  sched.transform_like %y at 1
  sched.parallelize %y axis 0 on BIDx
  sched.parallelize %y axis 2 on TIDx
  sched.parallelize_like %y only [BIDx]
  sched.inline_at %y at 1
  func.return %y : !fuser.tv<[8, 12], f32>
}

// -----

// The exponentials are needed again after their sum, so only the rows are shared.
// CHECK-LABEL: @persistent_buffer
// CHECK-NEXT: %e = {{.*}} domain<inline 1>
// CHECK-NEXT: %sum = {{.*}} domain<inline 1>
// CHECK-NEXT: %back = {{.*}} domain<inline 2>
func.func @persistent_buffer(%x: !fuser.tv<[M, 16], f32>) -> !fuser.tv<[M, 16], f32> {
  %e = fuser.exp %x : !fuser.tv<[M, 16], f32>
  %sum = fuser.reduce add %e : !fuser.tv<[M, red 16], f32>
  %back = fuser.broadcast %sum axes [1] : !fuser.tv<[M, 1], f32>
  %y = fuser.div %e, %back : !fuser.tv<[M, 16], f32>
  sched.inline_most
  func.return %y : !fuser.tv<[M, 16], f32>
}

// -----

// CHECK-LABEL: @circular_buffer
// CHECK-NEXT: %cache = {{.*}} domain<memory local, inline 1, buffers 3>
func.func @circular_buffer(%x: !fuser.tv<[M, 4], f32>) -> !fuser.tv<[M, 4], f32> {
  %y = fuser.neg %x : !fuser.tv<[M, 4], f32>
  %cache = sched.cache_after %x
  sched.inline %cache at 1
  sched.circular_buffer %cache depth 3
  func.return %y : !fuser.tv<[M, 4], f32>
}

// -----

// CHECK-LABEL: @set_loop
// CHECK-NEXT: domain<a0, a1 = split(d1, 4), loop [TIDx: a1, d0, a0]>
func.func @set_loop(%x: !fuser.tv<[M, 6], f32>) -> !fuser.tv<[M, 6], f32> {
  %y = fuser.neg %x : !fuser.tv<[M, 6], f32>
  sched.merge %y outer 0 inner 1
  sched.set_loop %y to steps, lanes = split(d1, 4), loop [TIDx: lanes, d0]
  func.return %y : !fuser.tv<[M, 6], f32>
}
