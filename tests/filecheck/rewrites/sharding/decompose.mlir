// RUN: fuser-opt %s --split-input-file --pass propagate-shardings,decompose-reshardings | filecheck %s

// CHECK-LABEL: @local_sum_then_devices
// CHECK-NEXT: %s_partial = fuser.reduce add %x : !fuser.tv<[4, 2, red 3], f32> {{.*}}loop [d0, DIDx: d1, d2], mesh [0, 1]>
// CHECK-NEXT: %s = fuser.reduce add %s_partial : !fuser.tv<[4, red 2], f32> domain<loop [d0, DIDx: d1], mesh [0, 1]>
func.func @local_sum_then_devices(
    %x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [0, 1]>}) -> !fuser.tv<[4, red 6], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[4, red 6], f32>
  func.return %s : !fuser.tv<[4, red 6], f32>
}

// -----

// The local part does not get the result's DIDx as well.
// CHECK-LABEL: @sharded_sum
// CHECK-NEXT: %s_partial = {{.*}}loop [d0, DIDx: d1, d2], mesh [0, 1]>
// CHECK-NEXT: %s = {{.*}}loop [DIDx: a0, a1, DIDx: d1], mesh [0, 1]>
func.func @sharded_sum(
    %x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [0, 1]>}) -> !fuser.tv<[4, red 6], f32> {
  %s = fuser.reduce add %x : !fuser.tv<[4, red 6], f32> domain<o, i = outer_split(d0, 2), loop [DIDx: o, i, d1], mesh [0, 1]>
  func.return %s : !fuser.tv<[4, red 6], f32>
}

// -----

// A copy goes after an op with one operand, and before an op with several.
// CHECK-LABEL: @copies
// CHECK-NEXT: %[[E:.*]] = fuser.exp %x {{.*}}DIDx
// CHECK-NEXT: %e = fuser.copy %[[E]] : !fuser.tv<[2], f32> domain<mesh [0, 1]>
// CHECK-NEXT: %[[X:.*]] = fuser.copy %x : !fuser.tv<[2], f32> domain<mesh [0, 1]>
// CHECK-NEXT: %y = fuser.add %e, %[[X]]
// CHECK-NEXT: func.return
func.func @copies(%x: !fuser.tv<[2], f32> {fuser.domain = #fuser.domain<loop [DIDx: d0], mesh [0, 1]>}) -> !fuser.tv<[2], f32> {
  %e = fuser.exp %x : !fuser.tv<[2], f32> domain<mesh [0, 1]>
  %y = fuser.add %e, %x : !fuser.tv<[2], f32> domain<mesh [0, 1]>
  func.return %y : !fuser.tv<[2], f32>
}

// -----

// CHECK-LABEL: @bias_once
// CHECK-NEXT: %[[P:.*]] = fuser.partial_product linear %x, %w left [0, 2] right [1, 2] : !fuser.tv<[4, 8, 2, red 3], bf16>
// CHECK-NEXT: fuser.reduce add %[[P]] : !fuser.tv<[4, 8, red 2], bf16>
// CHECK: fuser.cast %b
// CHECK: fuser.add
// CHECK-NEXT: %y = fuser.cast
func.func @bias_once(
    %x: !fuser.tv<[4, 6], bf16>,
    %w: !fuser.tv<[8, 6], bf16> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [0, 1]>},
    %b: !fuser.tv<[8], bf16>) -> !fuser.tv<[4, 8, red 6], bf16> {
  %y = fuser.linear %x, %w, %b : !fuser.tv<[4, 8, red 6], bf16>
  func.return %y : !fuser.tv<[4, 8, red 6], bf16>
}
