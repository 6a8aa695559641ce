// RUN: fuser-opt %s --split-input-file --pass 'shard{rank=5}' | filecheck %s
// RUN: fuser-opt %s --split-input-file --pass 'fuser-pipeline{rank=5}' | filecheck %s --check-prefix HOST

// Device 5 holds rows 4 to 7 and columns 8 to 11. Its coordinates are run-time sizes.
// CHECK: size.0 = ((device.id floordiv 3) mod 2), size.1 = (device.id mod 3)
// CHECK-LABEL: @part_of_a_replica(%x: !fuser.tv<[4, 4], f32>, %w: !fuser.tv<[8, 12], f32>)
// CHECK-NEXT: fuser.slice %w start [4 * size.0, 4 * size.1] stop [4 * size.0 + 4, 4 * size.1 + 4]
// CHECK-NEXT: %y = fuser.add {{.*}} : !fuser.tv<[4, 4], f32>
// HOST-LABEL: @part_of_a_replica
// HOST-NOT: host.collective
func.func @part_of_a_replica(
    %x: !fuser.tv<[8, 12], f32> {fuser.domain = #fuser.domain<
        y, r = outer_split(d0, 2), x, c = outer_split(d1, 3), loop [DIDy: y, r, DIDx: x, c], mesh [[0, 1, 2], [3, 4, 5]]>},
    %w: !fuser.tv<[8, 12], f32>) -> !fuser.tv<[8, 12], f32> {
  %y = fuser.add %x, %w : !fuser.tv<[8, 12], f32>
  func.return %y : !fuser.tv<[8, 12], f32>
}

// -----

// HOST-LABEL: @gather_columns
// HOST-NEXT: %[[T:.*]] = host.alloc strides [1, 4] : !fuser.tv<[4, 3], f32>
// HOST-NEXT: host.launch
// HOST-NEXT: %y = host.alloc strides [1, 4] : !fuser.tv<[4, 6], f32>
// HOST-NEXT: host.collective allgather %[[T]], %y along DIDx mesh [4, 5]
// HOST-NEXT: func.return %y
func.func @gather_columns(
    %x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [4, 5]>}) -> !fuser.tv<[4, 6], f32> {
  %y = fuser.copy %x : !fuser.tv<[4, 6], f32> domain<mesh [4, 5]>
  func.return %y : !fuser.tv<[4, 6], f32>
}

// -----

// CHECK-LABEL: @sums
// CHECK: fuser.reduce add %x : !fuser.tv<[4, red 3], f32>
// HOST-LABEL: @sums
// HOST: %all = host.alloc strides [1] : !fuser.tv<[4], f32>
// HOST-NEXT: host.collective allreduce {{.*}}, %all combiner add along DIDx mesh [4, 5]
// HOST: %part = host.alloc strides [1] : !fuser.tv<[2], f32>
// HOST-NEXT: host.collective reduce_scatter {{.*}}, %part combiner add along DIDx mesh [4, 5]
func.func @sums(%x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<o, i = outer_split(d1, 2), loop [d0, DIDx: o, i], mesh [4, 5]>})
    -> (!fuser.tv<[4, red 6], f32>, !fuser.tv<[4, red 6], f32>) {
  %all = fuser.reduce add %x : !fuser.tv<[4, red 6], f32>
  %part = fuser.reduce add %x : !fuser.tv<[4, red 6], f32> domain<o, i = outer_split(d0, 2), loop [DIDx: o, i, d1], mesh [4, 5]>
  func.return %all, %part : !fuser.tv<[4, red 6], f32>, !fuser.tv<[4, red 6], f32>
}

// -----

// A device that only sends computes nothing of the other mesh, and returns an empty tensor.
// CHECK-LABEL: @first_stage
// CHECK-NEXT: %n = fuser.neg %x
// CHECK-NEXT: %[[SENT:.*]] = fuser.collective broadcast %n order [0] channel 0 mesh [5] to [6] : !fuser.tv<[], f32>
// CHECK-NOT: fuser.exp
// CHECK: func.return %{{.*}}, %[[SENT]] : !fuser.tv<[0], f32>, !fuser.tv<[], f32>
func.func @first_stage(%x: !fuser.tv<[8], f32> {fuser.domain = #fuser.domain<mesh [5]>}) -> !fuser.tv<[8], f32> {
  %n = fuser.neg %x : !fuser.tv<[8], f32>
  %c = fuser.copy %n : !fuser.tv<[8], f32> domain<mesh [6]>
  %y = fuser.exp %c : !fuser.tv<[8], f32>
  func.return %y : !fuser.tv<[8], f32>
}
