// RUN: not fuser-opt %s --split-input-file 2>&1 | filecheck %s

// CHECK: invalid_host.mlir:5:3: error: host.call: there is no function @segment0
func.func @f(%x: !fuser.tv<[8], f32>) -> !fuser.tv<[8], f32> {
  %y = host.call @segment0 %x : !fuser.tv<[8], f32>
  func.return %y : !fuser.tv<[8], f32>
}

// -----

// CHECK: invalid_host.mlir:13:3: error: host.launch: there is no function @kernel0
func.func @f(%x: !fuser.tv<[8], f32>) {
  host.launch @kernel0 %x
  func.return
}
