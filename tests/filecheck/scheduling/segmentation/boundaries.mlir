// RUN: fuser-opt %s --split-input-file --pass segment | filecheck %s

// CHECK: fuser.definitions = #fuser.bindings<[size.0 = a * b]>
// CHECK-LABEL: func.func private @derived_extent_segment1
// CHECK-SAME: (%cut: !fuser.tv<[size.0], f32>) -> !fuser.tv<[size.0], f32>
// CHECK-NEXT: fuser.neg %cut : !fuser.tv<[size.0], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[a = 3, b = 4]>} {
  func.func @derived_extent(%x: !fuser.tv<[a, b], f32>) -> !fuser.tv<[a * b], f32> {
    %t = fuser.reshape %x : !fuser.tv<[a * b], f32>
    %cut = fuser.segment_set %t : !fuser.tv<[a * b], f32>
    %n = fuser.neg %cut : !fuser.tv<[a * b], f32>
    func.return %n : !fuser.tv<[a * b], f32>
  }
}

// -----
// CHECK-LABEL: func.func private @constant_extents_segment1(%cut: !fuser.tv<[3, 4], f32>)
func.func @constant_extents(%x: !fuser.tv<[2, 6], f32>) -> !fuser.tv<[3, 4], f32> {
  %t = fuser.reshape %x : !fuser.tv<[3, 4], f32>
  %cut = fuser.segment_set %t : !fuser.tv<[3, 4], f32>
  %n = fuser.neg %cut : !fuser.tv<[3, 4], f32>
  func.return %n : !fuser.tv<[3, 4], f32>
}

// -----
// One expression gets one symbol, also inside others.
// CHECK-LABEL: func.func private @one_symbol_segment1
// CHECK-SAME: (%p: !fuser.tv<[size.0], f32>, %q: !fuser.tv<[size.0], f32>)
// CHECK-NEXT: fuser.cat %p, %q axis 0 : !fuser.tv<[2 * size.0], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[a = 3, b = 4]>} {
  func.func @one_symbol(%x: !fuser.tv<[a, b], f32>) -> !fuser.tv<[2 * a * b], f32> {
    %r = fuser.reshape %x : !fuser.tv<[a * b], f32>
    %n = fuser.neg %r : !fuser.tv<[a * b], f32>
    %p = fuser.segment_set %r : !fuser.tv<[a * b], f32>
    %q = fuser.segment_set %n : !fuser.tv<[a * b], f32>
    %c = fuser.cat %p, %q axis 0 : !fuser.tv<[2 * a * b], f32>
    func.return %c : !fuser.tv<[2 * a * b], f32>
  }
}

// -----
// A new name would hide that the reshape undoes the other.
// CHECK-LABEL: func.func private @parts_are_used_segment1(%cut: !fuser.tv<[a * b], f32>)
builtin.module attributes {fuser.sizes = #fuser.bindings<[a = 3, b = 4]>} {
  func.func @parts_are_used(%x: !fuser.tv<[a, b], f32>) -> !fuser.tv<[a, b], f32> {
    %r = fuser.reshape %x : !fuser.tv<[a * b], f32>
    %cut = fuser.segment_set %r : !fuser.tv<[a * b], f32>
    %back = fuser.reshape %cut : !fuser.tv<[a, b], f32>
    func.return %back : !fuser.tv<[a, b], f32>
  }
}

// -----
// CHECK-LABEL: func.func private @flags_without_allocation_segment1
// CHECK-SAME: (%s: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<contiguity [f, t]>})
func.func @flags_without_allocation(%x: !fuser.tv<[4, 8, 6], f32>) -> !fuser.tv<[red 4, 6], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[4, red 8, 6], f32> domain<contiguity [f, n, t]>
  %m = fuser.reduce max %s : !fuser.tv<[red 4, 6], f32>
  func.return %m : !fuser.tv<[red 4, 6], f32>
}

// -----
// CHECK-LABEL: func.func private @allocation_segment1
// CHECK-SAME: (%s: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<allocation [d1, d0]>})
func.func @allocation(%x: !fuser.tv<[4, 8, 6], f32>) -> !fuser.tv<[red 4, 6], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[4, red 8, 6], f32> domain<allocation [d2, d1, d0]>
  %m = fuser.reduce max %s : !fuser.tv<[red 4, 6], f32>
  func.return %m : !fuser.tv<[red 4, 6], f32>
}

// -----
// CHECK-LABEL: func.func private @one_split_for_both_domains_segment1
// CHECK-SAME: #fuser.domain<a0, a1 = outer_split(d1, 2), allocation [DIDx: a0, a1, d0], loop [DIDx: a0, d0, a1], mesh [0, 1]>
func.func @one_split_for_both_domains(%x: !fuser.tv<[5, 6], f32>) -> !fuser.tv<[5, 6], f32> {
  %cut = fuser.segment_set %x : !fuser.tv<[5, 6], f32> domain<p, q = outer_split(d1, 2), allocation [DIDx: p, q, d0], loop [DIDx: p, d0, q], mesh [0, 1]>
  %n = fuser.neg %cut : !fuser.tv<[5, 6], f32>
  func.return %n : !fuser.tv<[5, 6], f32>
}

// -----
// CHECK-LABEL: func.func private @reduction_splits_vanish_segment1
// CHECK-SAME: (%s: !fuser.tv<[8], f32> {fuser.domain = #fuser.domain<a0, a1 = outer_split(d0, 2), loop [DIDy: a0, a1], mesh {{.*}}>})
func.func @reduction_splits_vanish(%x: !fuser.tv<[8, 6], f32>) -> !fuser.tv<[red 8], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[8, red 6], f32> domain<p, q = outer_split(d0, 2), u, v = outer_split(d1, 3), loop [DIDy: p, q, DIDx: u, v], mesh [[0, 1, 2], [3, 4, 5]]>
  %m = fuser.reduce max %s : !fuser.tv<[red 8], f32>
  func.return %m : !fuser.tv<[red 8], f32>
}

// -----

// The scatter loops over the index's shape. Its reader sees the whole tensor, in its layout.
// CHECK-LABEL: func.func private @scatter_segment2
// CHECK-SAME: (%s: !fuser.tv<[8, 4], i32> {fuser.domain = #fuser.domain<allocation [d1, d0]>})
func.func @scatter(%x: !fuser.tv<[8, 4], i32>, %at: !fuser.tv<[3, 4], i64>, %new: !fuser.tv<[3, 4], i32>) -> !fuser.tv<[8, 4], i32> {
  %s = fuser.scatter %x, %at, %new axis 0 combiner add : !fuser.tv<[8, 4], i32> domain<allocation [d1, d0]>
  %n = fuser.neg %s : !fuser.tv<[8, 4], i32>
  func.return %n : !fuser.tv<[8, 4], i32>
}
