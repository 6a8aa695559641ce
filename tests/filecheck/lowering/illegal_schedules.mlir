// RUN: not fuser-opt %s --split-input-file --pass fuser-pipeline 2>&1 | filecheck %s
// The rules that need more than one op, the sizes or the device to check.

!v = !fuser.tv<[4, 32], f32>
func.func @inlined_beyond_a_reduction(%x: !v) -> !fuser.tv<[4], f32> {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %sum: axis 1 of {{.*}} cannot be inlined
  %sum = fuser.reduce add %x : !fuser.tv<[4, red 32], f32> domain<inline 2>
  %y = fuser.neg %sum : !fuser.tv<[4], f32>
  func.return %y : !fuser.tv<[4], f32>
}

// -----

!v = !fuser.tv<[4, 32], f32>
func.func @inlined_into_other_loops(%x: !v) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %e: axis 0 of {{.*}} cannot be inlined
  %e = fuser.exp %x : !v domain<loop [d1, d0], inline 1>
  %y = fuser.neg %e : !v
  func.return %y : !v
}

// -----

!v = !fuser.tv<[4, 32], f32>
func.func @inlined_into_a_row_that_is_read_again(%x: !v) -> !v {
  // CHECK: error: %{{e|sum}}: axis 1 of {{.*}} cannot be inlined
  %e = fuser.exp %x : !v domain<inline 2>
  %sum = fuser.reduce add %e : !fuser.tv<[4, red 32], f32> domain<inline 1>
  %b = fuser.broadcast %sum axes [1] : !fuser.tv<[4, 1], f32>
  %y = fuser.div %e, %b : !v
  func.return %y : !v
}

// -----

!v = !fuser.tv<[4, 32], f32>
func.func @register_of_another_thread(%x: !v) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %e: %y reads axis 1 of {{.*}}TIDx
  %e = fuser.exp %x : !v domain<loop [d0, TIDx: d1], memory local>
  %y = fuser.neg %e : !v domain<loop [TIDx: d0, d1]>
  func.return %y : !v
}

// -----

!v = !fuser.tv<[4, 32], f32>
func.func @shared_memory_of_another_block(%x: !v) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %e: %y reads axis 1 of {{.*}}BIDx
  %e = fuser.exp %x : !v domain<loop [d0, BIDx: d1], memory shared>
  %y = fuser.neg %e : !v domain<loop [BIDx: d0, d1]>
  func.return %y : !v
}

// -----

!v = !fuser.tv<[64, 32], f32>
func.func @too_many_threads(%x: !v) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %y: axis 1 of {{.*}}: a block would have 2048 threads, and the limit is 1024
  %y = fuser.neg %x : !v domain<loop [TIDy: d0, TIDx: d1]>
  func.return %y : !v
}

// -----

!v = !fuser.tv<[32], f32>
func.func @too_large_a_cluster(%x: !v) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %y: axis 0 of {{.*}}: on sm_90 a cluster has at most
  %y = fuser.neg %x : !v domain<loop [Cluster: d0]>
  func.return %y : !v
}

// -----

!v = !fuser.tv<[65536], f32>
func.func @too_much_shared_memory(%x: !v) -> !v {
  // CHECK: error: %e: its axes [65536] take 262144 bytes of shared memory
  %e = fuser.exp %x : !v domain<memory shared>
  %y = fuser.neg %e : !v
  func.return %y : !v
}

// -----

!v = !fuser.tv<[32], f32>
func.func @output_in_shared_memory(%x: !v) -> !v {
  // CHECK: .mlir:[[# @LINE + 1]]:3: error: %y: an output cannot be in shared memory
  %y = fuser.neg %x : !v domain<memory shared>
  func.return %y : !v
}

// -----

builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 3, N = 4]>} {
  func.func @run_time_sizes_differ(%a: !fuser.tv<[M], f32>, %b: !fuser.tv<[N], f32>) -> !fuser.tv<[M], f32> {
    // CHECK: .mlir:[[# @LINE + 1]]:5: error: fuser.add: the sizes along axis 0 differ
    %y = fuser.add %a, %b : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}
