// RUN: fuser-opt %s --split-input-file --pass apply-schedule,segment,build-loops | filecheck %s

// A tensor without a schedule is computed where it is used, and has no buffer.
// CHECK-LABEL: @parallel_axes_are_ids
// CHECK: %[[Y:.*]] = host.alloc strides [1] : !fuser.tv<[N], f32>
// CHECK-NEXT: host.launch @{{\w+}} %x, %[[Y]]
// CHECK: nv.launch = #fuser.bindings<[BIDx = ((N + 127) floordiv 128), TIDx = 128]>
// CHECK-NOT: loop.{{for|buffer}}
// CHECK: loop.if [{{.*}}128 * bid.x + tid.x < N
// CHECK-NEXT: %[[X:.*]] = loop.load %{{.*}} at [128 * bid.x + tid.x]
// CHECK-NEXT: %[[E:.*]] = math.exp %[[X]]
// CHECK-NEXT: %[[N:.*]] = arith.negf %[[E]]
// CHECK-NEXT: loop.store %[[N]], %{{.*}} at [128 * bid.x + tid.x]
!v = !fuser.tv<[N], f32>
func.func @parallel_axes_are_ids(%x: !v) -> !v {
  %e = fuser.exp %x : !v
  %y = fuser.neg %e : !v domain<a, b = split(d0, 128), loop [BIDx: a, TIDx: b]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: @inlined_tensors_share_loops
// CHECK: loop.for i.0 below 4 {
// CHECK-NEXT: %e = loop.buffer shape [4, 8]
// CHECK-NEXT: loop.for i.1 below 8 {
// CHECK: loop.store %{{.*}}, %e at [i.0, i.1]
// CHECK-NOT: below 4
// CHECK: loop.for i.2 below 8 {
// CHECK: loop.load %e at [i.0, i.2]
!v = !fuser.tv<[4, 8], f32>
func.func @inlined_tensors_share_loops(%x: !v) -> !v {
  %e = fuser.exp %x : !v domain<inline 1>
  %y = fuser.neg %e : !v
  func.return %y : !v
}

// -----

// CHECK-LABEL: @views_move_coordinates
// CHECK: loop.load %{{.*}} at [(tid.x mod 3) + 2, (tid.x floordiv 3)]
func.func @views_move_coordinates(%x: !fuser.tv<[5, 4], f32>) -> !fuser.tv<[12], f32> {
  %s = fuser.slice %x start [2, 0] stop [5, 4] : !fuser.tv<[3, 4], f32>
  %t = fuser.permute %s order [1, 0] : !fuser.tv<[4, 3], f32>
  %r = fuser.reshape %t : !fuser.tv<[12], f32>
  %y = fuser.neg %r : !fuser.tv<[12], f32> domain<loop [TIDx: d0]>
  func.return %y : !fuser.tv<[12], f32>
}

// -----

// CHECK-LABEL: @a_gathered_index_becomes_a_symbol
// CHECK: %[[AT:.*]] = loop.load %{{.*}} at [tid.x] : i64
// CHECK: loop.bind [[ROW:[a-z]+.0]] %[[AT]] below 100
// CHECK: loop.load %{{.*}} at {{\[}}[[ROW]]] : f32
func.func @a_gathered_index_becomes_a_symbol(%x: !fuser.tv<[100], f32>, %at: !fuser.tv<[8], i64>) -> !fuser.tv<[8], f32> {
  %y = fuser.gather %x, %at axis 0 : !fuser.tv<[8], f32> domain<loop [TIDx: d0]>
  func.return %y : !fuser.tv<[8], f32>
}

// -----

// CHECK-LABEL: @a_workspace_takes_a_second_launch
// CHECK: %[[ROWS:.*]] = host.alloc strides [1] : !fuser.tv<[4], f32>
// CHECK-NEXT: host.launch @{{\w+}} %x, %[[ROWS]]
// CHECK: host.launch @{{\w+}} %[[ROWS]], %
// CHECK: loop.all_reduce add %{{.*}} over [TIDx]
// CHECK: func.func private
// CHECK-NOT: loop.all_reduce
func.func @a_workspace_takes_a_second_launch(%x: !fuser.tv<[4, 32], f32>) -> !fuser.tv<[red 4], f32> {
  %rows = fuser.reduce add %x : !fuser.tv<[4, red 32], f32> domain<loop [BIDx: d0, TIDx: d1], memory workspace>
  %y = fuser.reduce add %rows : !fuser.tv<[red 4], f32>
  func.return %y : !fuser.tv<[red 4], f32>
}
