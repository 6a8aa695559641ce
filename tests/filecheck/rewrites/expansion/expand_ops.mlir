// RUN: fuser-opt %s --split-input-file --pass expand-ops | filecheck %s

// CHECK-LABEL: @long_scan
// CHECK: %[[WITHIN:.*]] = fuser.scan add %x axis 0 period 4096
// CHECK: fuser.reduce add {{.*}} : !fuser.tv<[256, red 4096], f32>
// CHECK: fuser.scan add {{.*}} axis 0 : !fuser.tv<[256], f32>
// CHECK: %s = fuser.add {{.*}}, %[[WITHIN]]
func.func @long_scan(%x: !fuser.tv<[1048576], f32>) -> !fuser.tv<[1048576], f32> {
  %s = fuser.scan add %x axis 0 : !fuser.tv<[1048576], f32>
  func.return %s : !fuser.tv<[1048576], f32>
}

// -----

// Only the values are wanted, so no positions are sorted, and nothing is gathered.
// CHECK-LABEL: @values_alone
// CHECK-NOT: fuser.iota
// CHECK: fuser.sort %{{[0-9]+}} axis 1 : !fuser.tv<[8, 100], i32>
// CHECK-NOT: fuser.gather
// CHECK: func.return
func.func @values_alone(%x: !fuser.tv<[8, 100], f32>) -> !fuser.tv<[8, 100], f32> {
  %i = fuser.argsort %x axis 1 unstable : !fuser.tv<[8, 100], i64>
  %v = fuser.gather %x, %i axis 1 : !fuser.tv<[8, 100], f32>
  func.return %v : !fuser.tv<[8, 100], f32>
}

// -----

// A 16-bit key and its position share an i32.
// CHECK-LABEL: @packed
// CHECK: fuser.sort %{{[0-9]+}} axis 1 keep 8 : !fuser.tv<[8, 100], i32>
func.func @packed(%x: !fuser.tv<[8, 100], bf16>) -> !fuser.tv<[8, 5], i64> {
  %i = fuser.argsort %x axis 1 : !fuser.tv<[8, 5], i64>
  func.return %i : !fuser.tv<[8, 5], i64>
}

// -----

// CHECK-LABEL: @few_updates
// CHECK-NEXT: %[[COPY:.*]] = fuser.segment_set %x
// CHECK-NEXT: %s = fuser.scatter_into add %[[COPY]], %at, %new axis 0 : !fuser.tv<[8, red 3], f32>
func.func @few_updates(%x: !fuser.tv<[8], f32>, %at: !fuser.tv<[3], i64>, %new: !fuser.tv<[3], f32>) -> !fuser.tv<[8], f32> {
  %s = fuser.scatter %x, %at, %new axis 0 combiner add atomic : !fuser.tv<[8], f32>
  func.return %s : !fuser.tv<[8], f32>
}

// -----

// CHECK-LABEL: @histogram
// CHECK: fuser.scatter_into add {{.*}} bins 256 : !fuser.tv<[8, red 100000], i32>
func.func @histogram(%x: !fuser.tv<[8], i32>, %at: !fuser.tv<[100000], i64>, %one: !fuser.tv<[], i32>) -> !fuser.tv<[8], i32> {
  %s = fuser.scatter %x, %at, %one axis 0 combiner add : !fuser.tv<[8], i32>
  func.return %s : !fuser.tv<[8], i32>
}

// -----

// CHECK-LABEL: @weighted_histogram
// CHECK: fuser.scatter_into add {{.*}} axis 0 : !fuser.tv<[2048, red 100000], i64>
// CHECK: fuser.reduce add {{.*}} : !fuser.tv<[red 256, 8], i64>
func.func @weighted_histogram(%x: !fuser.tv<[8], i64>, %at: !fuser.tv<[100000], i64>, %weights: !fuser.tv<[100000], i64>) -> !fuser.tv<[8], i64> {
  %s = fuser.scatter %x, %at, %weights axis 0 combiner add : !fuser.tv<[8], i64>
  func.return %s : !fuser.tv<[8], i64>
}

// -----

// CHECK-LABEL: @same_bits_on_every_run
// CHECK: fuser.sort
// CHECK: fuser.scan segmented_add
// CHECK: fuser.scatter_into add
func.func @same_bits_on_every_run(%x: !fuser.tv<[8], f32>, %at: !fuser.tv<[3], i64>, %new: !fuser.tv<[3], f32>) -> !fuser.tv<[8], f32> {
  %s = fuser.scatter %x, %at, %new axis 0 combiner add : !fuser.tv<[8], f32>
  func.return %s : !fuser.tv<[8], f32>
}

// -----

// A line of one element is in order.
// CHECK-LABEL: @sort_of_one
// CHECK-NOT: fuser.sort
// CHECK: func.return
func.func @sort_of_one(%x: !fuser.tv<[1], i32>) -> !fuser.tv<[1], i32> {
  %s = fuser.sort %x axis 0 : !fuser.tv<[1], i32>
  func.return %s : !fuser.tv<[1], i32>
}
