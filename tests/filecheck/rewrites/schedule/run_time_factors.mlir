// RUN: not fuser-opt %s --split-input-file --pass 'configure{sizes=N=10,k=-1},concretize' 2>&1 | filecheck %s

!v = !fuser.tv<[N], f32>
func.func @negative_factor(%x: !v, %k: !fuser.scalar<i64, k>) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %y: axis {{.*}}: split factors must be positive
  %y = fuser.neg %x : !v domain<a, b = split(d0, k), loop [a, b]>
  func.return %y : !v
}

// -----

!v = !fuser.tv<[N], f32>
func.func @negative_padding(%x: !v, %k: !fuser.scalar<i64, k>) -> !v {
  // CHECK: error: %y: axis {{.*}} can be padded but not sliced
  %y = fuser.neg %x : !v domain<a = resize(d0, 0, k), loop [a]>
  func.return %y : !v
}

// -----

!v = !fuser.tv<[N], f32>
func.func @said_to_divide(%x: !v, %k: !fuser.scalar<i64, k>) -> !v {
  // CHECK: error: %y: axis {{.*}}: the parts of the split do not make up its source
  %y = fuser.neg %x : !v domain<a, b = split(d0, 4, N floordiv 4), loop [a, b]>
  func.return %y : !v
}
