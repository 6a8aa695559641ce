// RUN: fuser-opt %s --split-input-file --pass apply-schedule,segment,build-loops,settle-predicates,allocate-buffers,flatten-indices,vectorize | filecheck %s

// CHECK-LABEL: @each_access_takes_up_to_16_bytes
// CHECK: loop.load %x at [8 * tid.x] : vector<8xbf16>
// CHECK: %[[LOW:.*]] = loop.load %{{.*}} at [0] : vector<4xf32>
// CHECK-NEXT: loop.store %[[LOW]], %y at [8 * tid.x]
// CHECK: loop.store %{{.*}}, %y at [8 * tid.x + 4]
!v = !fuser.tv<[32, 8], f32>
func.func @each_access_takes_up_to_16_bytes(%x: !fuser.tv<[32, 8], bf16>) -> !v {
  %y = fuser.cast %x : !v domain<loop [TIDx: d0, Vectorize: d1]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: @a_ragged_end_goes_by_element
// CHECK: loop.if [4 * tid.x < 98] {
// CHECK: loop.load %x at [4 * tid.x] : vector<4xf32>
// CHECK: } else {
// CHECK: loop.if [{{i.[0-9]}} + 4 * tid.x < 101] {
// CHECK-NEXT: loop.load %x at {{.*}} : f32
!v = !fuser.tv<[101], f32>
func.func @a_ragged_end_goes_by_element(%x: !v) -> !v {
  %y = fuser.neg %x : !v domain<a, b = split(d0, 4), loop [TIDx: a, Vectorize: b]>
  func.return %y : !v
}

// -----

// CHECK-LABEL: @a_misaligned_read_narrows_nothing_else
// CHECK-DAG: loop.load %x at [4 * tid.x] : vector<4xf32>
// CHECK-DAG: loop.load %long at [{{i.[0-9]}} + 4 * tid.x + 1] : f32
// CHECK-DAG: loop.load %long at [4 * tid.x + 2] : vector<2xf32>
!v = !fuser.tv<[128], f32>
func.func @a_misaligned_read_narrows_nothing_else(%x: !v, %long: !fuser.tv<[130], f32>) -> !v {
  %odd = fuser.slice %long start [1] stop [129] : !v
  %even = fuser.slice %long start [2] stop [130] : !v
  %y = fuser.fma %x, %odd, %even : !v domain<a, b = split(d0, 4), loop [TIDx: a, Vectorize: b]>
  func.return %y : !v
}
