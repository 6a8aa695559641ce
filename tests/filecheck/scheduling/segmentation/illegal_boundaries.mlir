// RUN: not fuser-opt %s --split-input-file --pass segment 2>&1 | filecheck %s

!v = !fuser.tv<[8, 4], i32>
func.func @split_in_memory(%x: !v, %at: !fuser.tv<[3, 4], i64>, %new: !fuser.tv<[3, 4], i32>) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %s: the allocation domain [i4, i2, i4] of a scatter's result must be a permutation
  %s = fuser.scatter %x, %at, %new axis 0 combiner add : !v domain<a, b = split(d0, 2), allocation [a, b, d1]>
  %n = fuser.neg %s : !v
  func.return %n : !v
}

// -----

!v = !fuser.tv<[8, 4], i32>
func.func @sharded(%x: !v, %at: !fuser.tv<[3, 4], i64>, %new: !fuser.tv<[3, 4], i32>) -> !v {
  // CHECK: error: %s: a scatter's result cannot be sharded, but axis i2 is on DIDx
  %s = fuser.scatter %x, %at, %new axis 0 combiner add : !v domain<a, b = outer_split(d1, 2), loop [d0, DIDx: a, b], mesh [0, 1]>
  %n = fuser.neg %s : !v
  func.return %n : !v
}
