// RUN: fuser-opt %s --split-input-file --pass pre-segment,segment,auto-schedule | filecheck %s
// Which scheduler takes a fusion, and the outline of its schedule. Tile sizes are left open.

// CHECK-LABEL: private @pointwise
// CHECK-SAME: fuser.scheduler = #fuser.word<pointwise>
// CHECK: fuser.add {{.*}} = merge(d0, d1){{.*}}BIDx: {{.*}}TIDx: {{.*}}Vectorize:
!v = !fuser.tv<[4096, 4096], f32>
func.func @pointwise(%x: !v, %bias: !fuser.tv<[1, 4096], f32>) -> !v {
  %y = fuser.add %x, %bias : !v
  func.return %y : !v
}

// -----

// There are rows enough to fill the device, so one launch does it all.
// CHECK-LABEL: private @inner_reduction
// CHECK-SAME: fuser.scheduler = #fuser.word<reduction>
// CHECK-NOT: workspace
// CHECK: fuser.reduce add {{.*}}BIDx: {{.*}}TIDx:
// CHECK-NOT: workspace
!sums = !fuser.tv<[16384, red 4096], f32>
func.func @inner_reduction(%x: !fuser.tv<[16384, 4096], f32>) -> !sums {
  %y = fuser.reduce add %x : !sums
  func.return %y : !sums
}

// -----

// Too few results to fill the device: many blocks write partial sums for a second launch.
// CHECK-LABEL: private @outer_reduction
// CHECK-SAME: fuser.scheduler = #fuser.word<reduction>
// CHECK: memory workspace
// CHECK: fuser.reduce add
!sums = !fuser.tv<[red 1048576, 64], f32>
func.func @outer_reduction(%x: !fuser.tv<[1048576, 64], f32>) -> !sums {
  %y = fuser.reduce add %x : !sums
  func.return %y : !sums
}

// -----

// The row stays on chip as it is in memory, in 16 bits, and both passes read that copy.
// CHECK-LABEL: private @inner_persistent
// CHECK-SAME: fuser.scheduler = #fuser.word<inner_persistent>
// CHECK-NEXT: %[[ROW:.*]] = fuser.copy %x : !fuser.tv<[16384, 4096], bf16> {{.*}}Vectorize: {{.*}}memory local
// CHECK-NEXT: fuser.cast %[[ROW]] : !fuser.tv<[16384, 4096], f32>{{$}}
// CHECK-NOT: {{Cluster|workspace}}
!wide = !fuser.tv<[16384, 4096], f32>
func.func @inner_persistent(%x: !fuser.tv<[16384, 4096], bf16>) -> !wide {
  %wide = fuser.cast %x : !wide
  %sum = fuser.reduce add %wide : !fuser.tv<[16384, red 4096], f32>
  %row = fuser.broadcast %sum axes [1] : !fuser.tv<[16384, 1], f32>
  %y = fuser.div %wide, %row : !wide
  func.return %y : !wide
}

// -----

// CHECK-LABEL: private @a_row_longer_than_a_block
// CHECK-SAME: fuser.scheduler = #fuser.word<inner_persistent>
// CHECK: fuser.reduce add {{.*}}Cluster:
!v = !fuser.tv<[1024, 65536], f32>
func.func @a_row_longer_than_a_block(%x: !v) -> !v {
  %sum = fuser.reduce add %x : !fuser.tv<[1024, red 65536], f32>
  %row = fuser.broadcast %sum axes [1] : !fuser.tv<[1024, 1], f32>
  %y = fuser.div %x, %row : !v
  func.return %y : !v
}

// -----

// CHECK-LABEL: private @rows_off_a_16_byte_boundary
// CHECK: fuser.copy %x {{.*}} = skew({{.*}}, 4099, 4){{.*}}Vectorize:
!v = !fuser.tv<[16384, 4099], f32>
func.func @rows_off_a_16_byte_boundary(%x: !v) -> !v {
  %sum = fuser.reduce add %x : !fuser.tv<[16384, red 4099], f32>
  %row = fuser.broadcast %sum axes [1] : !fuser.tv<[16384, 1], f32>
  %y = fuser.div %x, %row : !v
  func.return %y : !v
}

// -----

// CHECK-LABEL: private @outer_persistent
// CHECK-SAME: fuser.scheduler = #fuser.word<outer_persistent>
// CHECK-NEXT: fuser.copy %x {{.*}}Vectorize: {{.*}}memory local
!v = !fuser.tv<[256, 8192], f32>
func.func @outer_persistent(%x: !v) -> !v {
  %sum = fuser.reduce add %x : !fuser.tv<[red 256, 8192], f32>
  %column = fuser.broadcast %sum axes [0] : !fuser.tv<[1, 8192], f32>
  %y = fuser.div %x, %column : !v
  func.return %y : !v
}

// -----

// Only the input that lies across the output passes through shared memory.
// CHECK-LABEL: private @transpose
// CHECK-SAME: fuser.scheduler = #fuser.word<transpose>
// CHECK-NOT: fuser.copy %a {{.*}}memory shared
// CHECK: fuser.copy %b {{.*}}Vectorize: {{.*}}memory shared
// CHECK-NOT: fuser.copy %a {{.*}}memory shared
!v = !fuser.tv<[4096, 4096], f32>
func.func @transpose(%a: !v, %b: !v) -> !v {
  %t = fuser.permute %b order [1, 0] : !v
  %y = fuser.add %a, %t : !v
  func.return %y : !v
}

// -----

// One segment does the row work and sums the columns, whose partial sums go to a second launch.
// CHECK-LABEL: private @rows_and_columns
// CHECK-SAME: fuser.scheduler = #fuser.word<inner_outer_persistent>
// CHECK: memory workspace
// CHECK-NOT: func.func
!v = !fuser.tv<[16384, 1024], f32>
!columns = !fuser.tv<[red 16384, 1024], f32>
func.func @rows_and_columns(%x: !v) -> (!v, !columns) {
  %sum = fuser.reduce add %x : !fuser.tv<[16384, red 1024], f32>
  %row = fuser.broadcast %sum axes [1] : !fuser.tv<[16384, 1], f32>
  %y = fuser.div %x, %row : !v
  %z = fuser.reduce add %y : !columns
  func.return %y, %z : !v, !columns
}
