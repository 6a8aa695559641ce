// RUN: not fuser-opt %s --split-input-file 2>&1 | filecheck %s

// CHECK: attributes.mlir:4:1: error: the fusion has no run-time size m: its sizes are M
builtin.module attributes {fuser.sizes = #fuser.bindings<[m = 8]>} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: the fusion has no run-time size in1.address
builtin.module attributes {fuser.sizes = #fuser.bindings<[in0.address = 4, in1.address = 4]>} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: M is the extent of an input, so it cannot be -8
builtin.module attributes {fuser.sizes = #fuser.bindings<[M = -8]>} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: fuser.sizes must give M a number, not 2 * N
builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 2 * N]>} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: fuser.sizes gives M twice
builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 8, M = 16]>} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: fuser.sizes must be a #fuser.bindings, not "M=8"
builtin.module attributes {fuser.sizes = "M=8"} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: fuser.device must be a #fuser.bindings, not "a100"
builtin.module attributes {fuser.device = "a100"} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: the attribute fuser.size means nothing here: there may be fuser.sizes,
builtin.module attributes {fuser.size = #fuser.bindings<[M = 8]>} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: %x: the attribute fuser.domian means nothing here: there may be fuser.domain
builtin.module attributes {other.note} {
  func.func @f(%x: !fuser.tv<[M], f32> {fuser.domian = #fuser.domain<contiguity [f]>}) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: the attribute fuser.sizes means nothing here: there may be fuser.scheduler
builtin.module attributes {other.note} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> attributes {fuser.sizes = #fuser.bindings<[M = 8]>} {
    %y = fuser.neg %x : !fuser.tv<[M], f32>
    func.return %y : !fuser.tv<[M], f32>
  }
}

// -----

// CHECK: error: the attribute fuser.domain means nothing here
builtin.module attributes {other.note} {
  func.func @f(%x: !fuser.tv<[M], f32>) -> !fuser.tv<[M], f32> {
    %y = fuser.neg %x : !fuser.tv<[M], f32> attributes {fuser.domain = #fuser.domain<loop [TIDx: d0]>}
    func.return %y : !fuser.tv<[M], f32>
  }
}
