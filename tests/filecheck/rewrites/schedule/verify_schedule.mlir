// RUN: not fuser-opt %s --split-input-file --pass verify-schedule 2>&1 | filecheck %s

// CHECK: error: %sum: axis 0 of [r8, i4] cannot be inlined: it is a reduction axis
func.func @reduction(%x: !fuser.tv<[8, 4], f32>) -> !fuser.tv<[4], f32> {
  %sum = fuser.reduce add %x : !fuser.tv<[red 8, 4], f32> domain<inline 1>
  %y = fuser.neg %sum : !fuser.tv<[4], f32>
  func.return %y : !fuser.tv<[4], f32>
}

// -----

// CHECK: error: %a: axis 0 of [i4, i4] cannot be inlined: it does not match the loop domain [i4, i4] of %y
func.func @equal_extents_do_not_match(%x: !fuser.tv<[4, 4], f32>) -> !fuser.tv<[4, 4], f32> {
  %a = fuser.abs %x : !fuser.tv<[4, 4], f32> domain<inline 1>
  %y = fuser.neg %a : !fuser.tv<[4, 4], f32> domain<loop [d1, d0]>
  func.return %y : !fuser.tv<[4, 4], f32>
}

// -----

// CHECK: error: %a: axis 0 of [i4] cannot be inlined: in %y it is a Vectorize axis
func.func @vector(%x: !fuser.tv<[4], f32>) -> !fuser.tv<[4], f32> {
  %a = fuser.abs %x : !fuser.tv<[4], f32> domain<inline 1>
  %y = fuser.neg %a : !fuser.tv<[4], f32> domain<loop [Vectorize: d0]>
  func.return %y : !fuser.tv<[4], f32>
}

// -----

// CHECK: error: %b: cannot be circular buffered: its fetch cannot take along %a, which is computed in the loop over axis 0
func.func @circular_buffer_of_a_stored_tensor(%x: !fuser.tv<[4], f32>) -> !fuser.tv<[4], f32> {
  %a = fuser.abs %x : !fuser.tv<[4], f32> domain<memory shared, inline 1>
  %b = fuser.copy %a : !fuser.tv<[4], f32> domain<inline 1, buffers 2>
  %y = fuser.neg %b : !fuser.tv<[4], f32>
  func.return %y : !fuser.tv<[4], f32>
}
