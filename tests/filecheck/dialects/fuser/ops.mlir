// RUN: fuser-opt %s --split-input-file | fuser-opt --split-input-file | filecheck %s

// CHECK-LABEL: @types
// CHECK-SAME: %x: !fuser.tv<[M, 1, iter 1, expand 8, 2 * M + 1], bf16>
// CHECK-SAME: %n: !fuser.scalar<i64, n>, %alpha: !fuser.scalar<f64>
func.func @types(%x: !fuser.tv<[M, 1, iter 1, expand 8, 1 + M + M], bf16>, %n: !fuser.scalar<i64, n>, %alpha: !fuser.scalar<f64>) {
  func.return
}

// -----

!row = !fuser.tv<[N], f32>
// CHECK-LABEL: @pointwise
func.func @pointwise(%x: !fuser.tv<[N], bf16>) {
  // CHECK-NEXT: %wide = fuser.cast %x : !fuser.tv<[N], f32>
  %wide = fuser.cast %x : !row
  // CHECK-NEXT: %low = fuser.constant -inf : !fuser.tv<[], f32>
  %low = fuser.constant -inf : !fuser.tv<[], f32>
  // CHECK-NEXT: %tenth = fuser.constant 0.1 : !fuser.tv<[], f32>
  %tenth = fuser.constant 0.1 : !fuser.tv<[], f32>
  // CHECK-NEXT: %fast = fuser.exp %wide approx : !fuser.tv<[N], f32>
  %fast = fuser.exp %wide approx : !row
  // CHECK-NEXT: %small = fuser.lt %fast, %tenth : !fuser.tv<[N], i1>
  %small = fuser.lt %fast, %tenth : !fuser.tv<[N], i1>
  // CHECK-NEXT: %chosen = fuser.where %small, %low, %wide : !fuser.tv<[N], f32>
  %chosen = fuser.where %small, %low, %wide : !row
  // CHECK-NEXT: %half = fuser.size (N floordiv 2) : !fuser.tv<[], i64>
  %half = fuser.size N floordiv 2 : !fuser.tv<[], i64>
  // CHECK-NEXT: %count = fuser.iota : !fuser.tv<[4], i64>
  %count = fuser.iota : !fuser.tv<[4], i64>
  // CHECK-NEXT: %filled = fuser.full %tenth : !fuser.tv<[sym N], f32>
  %filled = fuser.full %tenth : !fuser.tv<[sym N], f32>
  func.return
}

// -----

// CHECK-LABEL: @movement
func.func @movement(%x: !fuser.tv<[6, 4], f32>, %at: !fuser.tv<[6, 2], i32>, %fill: !fuser.scalar<f32>) {
  // CHECK-NEXT: fuser.broadcast %x axes [1] : !fuser.tv<[6, 1, 4], f32>
  %b = fuser.broadcast %x axes [1] : !fuser.tv<[6, 1, 4], f32>
  // CHECK-NEXT: fuser.expand %b : !fuser.tv<[6, expand 3, 4], f32>
  %e = fuser.expand %b : !fuser.tv<[6, expand 3, 4], f32>
  // CHECK-NEXT: fuser.squeeze %b axes [1] : !fuser.tv<[6, 4], f32>
  %s = fuser.squeeze %b axes [1] : !fuser.tv<[6, 4], f32>
  // CHECK-NEXT: fuser.permute %x order [1, 0] : !fuser.tv<[4, 6], f32>
  %t = fuser.permute %x order [1, 0] : !fuser.tv<[4, 6], f32>
  // CHECK-NEXT: fuser.reshape %x : !fuser.tv<[2, 12], f32>
  %r = fuser.reshape %x : !fuser.tv<[2, 12], f32>
  // CHECK-NEXT: fuser.slice %x start [1, 0] stop [4, 4] : !fuser.tv<[3, 4], f32>
  %l = fuser.slice %x start [1, 0] stop [4, 4] : !fuser.tv<[3, 4], f32>
  // CHECK-NEXT: fuser.pad %x, %fill before [0, 2] after [-1, 0] : !fuser.tv<[5, 6], f32>
  %p = fuser.pad %x, %fill before [0, 2] after [-1, 0] : !fuser.tv<[5, 6], f32>
  // CHECK-NEXT: fuser.cat %x, %l axis 0 : !fuser.tv<[9, 4], f32>
  %c = fuser.cat %x, %l axis 0 : !fuser.tv<[9, 4], f32>
  // CHECK-NEXT: fuser.gather %x, %at axis 1 : !fuser.tv<[6, 2], f32>
  %g = fuser.gather %x, %at axis 1 : !fuser.tv<[6, 2], f32>
  func.return
}

// -----

!sums = !fuser.tv<[M, red 64], f32>
// CHECK-LABEL: @reductions
func.func @reductions(%x: !fuser.tv<[M, 64], f32>) {
  // CHECK-NEXT: %top = fuser.reduce max %x : !fuser.tv<[M, red 64], f32>
  %top = fuser.reduce max %x : !sums
  // CHECK-NEXT: %mean, %m2, %n = fuser.reduce welford %x : !fuser.tv<[M, red 64], f32>, !fuser.tv
  %mean, %m2, %n = fuser.reduce welford %x : !sums, !sums, !sums
  // CHECK-NEXT: %part = fuser.reduce add %x : !fuser.tv<[M, red 2, 32], f32>
  // CHECK-SAME: domain<root [M, 64], turn, lane = split(r1, 32), logical [r0, turn, lane]>
  %part = fuser.reduce add %x : !fuser.tv<[M, red 2, 32], f32>
      domain<root [M, 64], turn, lane = split(r1, 32), logical [r0, turn, lane]>
  func.return
}

// -----

!matrix = !fuser.tv<[M, 32], f32>
// CHECK-LABEL: @domains
// CHECK-SAME: {fuser.domain = #fuser.domain<allocation [d1, d0], contiguity [f, t]>}
func.func @domains(%x: !matrix {fuser.domain = #fuser.domain<allocation [d1, d0], contiguity [f, t]>}) {
  // CHECK-NEXT: domain<a0 = merge(d0, d1), a1, a2 = split(a0, 4), loop [BIDx: a1, Vectorize: a2], memory local, inline 1>
  %a = fuser.copy %x : !matrix domain<a0 = merge(d0, d1), a1, a2 = split(a0, 4), loop [BIDx: a1, Vectorize: a2], memory local, inline 1>
  // CHECK-NEXT: domain<a0 = swizzle(d1, d0), allocation [d0, a0], memory shared>
  %b = fuser.copy %x : !matrix domain<a0 = swizzle(d1, d0), allocation [d0, a0], memory shared>
  // CHECK-NEXT: domain<a0 = resize(d1, 0, 1), a1, a2 = outer_split(d0, 2), loop [a1, a2, a0]>
  %c = fuser.copy %x : !matrix domain<a0 = resize(d1, 0, 1), a1, a2 = outer_split(d0, 2), loop [a1, a2, a0]>
  // CHECK-NEXT: domain<a0 = skew(d1, d0, 33, 4), loop [d0, a0]>
  %d = fuser.copy %x : !matrix domain<a0 = skew(d1, d0, 33, 4), loop [d0, a0]>
  func.return
}
