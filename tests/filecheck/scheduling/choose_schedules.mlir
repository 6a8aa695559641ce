// RUN: fuser-opt %s --split-input-file --pass pre-segment,segment,choose-schedules | filecheck %s
// RUN: fuser-opt %s --split-input-file --pass pre-segment,segment,choose-schedules | fuser-opt --split-input-file --pass apply-choices | filecheck %s --check-prefix APPLIED

// The choice stands on the segment, whose tensors have no schedule yet.
// CHECK-LABEL: private @chosen
// CHECK-SAME: fuser.choice = #fuser.choice<pointwise, vector = 4, threads = 256, rows = 1, columns = 0, batch = 1>
// CHECK-NOT: TIDx
// APPLIED-LABEL: private @chosen
// APPLIED-SAME: attributes {fuser.scheduler = #fuser.word<pointwise>}
// APPLIED: TIDx
!v = !fuser.tv<[4096, 4096], f32>
func.func @chosen(%x: !v) -> !v {
  %y = fuser.neg %x : !v
  func.return %y : !v
}

// -----

// A choice that is there already stays, although the transpose scheduler would be cheaper.
// CHECK-LABEL: private @edited
// CHECK-SAME: #fuser.choice<pointwise, vector = 2, threads = 96>
// APPLIED-LABEL: private @edited
// APPLIED-SAME: fuser.word<pointwise>
// APPLIED: split({{.*}}, 2){{.*}}split({{.*}}, 96)
!v = !fuser.tv<[4096, 4096], f32>
func.func @edited(%x: !v, %y: !v) -> !v
    attributes {fuser.choice = #fuser.choice<pointwise, vector = 2, threads = 96>} {
  %t = fuser.permute %y order [1, 0] : !v
  %z = fuser.add %x, %t : !v
  func.return %z : !v
}
