// RUN: fuser-opt %s --split-input-file --pass finalize-multidevice-domains | filecheck %s

// The split stays in its place in memory, and moves to the front of the loops.
// CHECK-LABEL: @transposed
// CHECK-SAME: outer_split(d1, 2), allocation [DIDx: a0, a1, d0], contiguity [t, f, t], loop [DIDx: a0, d0, a1], mesh [0, 1]>
func.func @transposed(%x: !fuser.tv<[5, 6], f32> {fuser.domain = #fuser.domain<
    o, i = outer_split(d1, 2), allocation [d1, d0], contiguity [f, t], loop [d0, DIDx: o, i], mesh [0, 1]>}) -> !fuser.tv<[5, 6], f32> {
  func.return %x : !fuser.tv<[5, 6], f32>
}

// -----

// CHECK-LABEL: @two_axes
// CHECK-SAME: allocation [DIDy: a0, a1, DIDx: a2, a3], loop [DIDy: a0, DIDx: a2, a1, a3]
func.func @two_axes(%x: !fuser.tv<[8, 12], f32> {fuser.domain = #fuser.domain<
    y, r = outer_split(d0, 2), x, c = outer_split(d1, 3), loop [DIDy: y, r, DIDx: x, c], mesh [[0, 1, 2], [3, 4, 5]]>}) -> !fuser.tv<[8, 12], f32> {
  func.return %x : !fuser.tv<[8, 12], f32>
}
