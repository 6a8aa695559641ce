// RUN: fuser-opt %s --split-input-file --pass concretize | filecheck %s

// An axis that is already concrete is not overwritten by its producer's type.
// CHECK-LABEL: @concrete_axis_stays
// CHECK-NEXT: %y = {{.*}}<[s], f32>
// CHECK-NEXT: %z = {{.*}}<[1], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 2]>} {
  func.func @concrete_axis_stays(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>) -> !fuser.tv<[1], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.slice %y start [0] stop [1] : !fuser.tv<[1], f32>
    %n = fuser.neg %z : !fuser.tv<[1], f32>
    func.return %n : !fuser.tv<[1], f32>
  }
}

// -----
// The branch that a clamp takes is a guard, which all N >= 3 pass.
// CHECK: fuser.guards = {{.*}}N ge 3
// CHECK-LABEL: @long_input
// CHECK-NEXT: stop [2] : !fuser.tv<[2], f32>
// CHECK-NEXT: stop [1] : !fuser.tv<[1], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[N = 5]>} {
  func.func @long_input(%x: !fuser.tv<[N], f32>) -> (!fuser.tv<[sym min(N, 2)], f32>, !fuser.tv<[sym min(N, 1)], f32>) {
    %y = fuser.slice %x start [0] stop [min(N, 2)] : !fuser.tv<[sym min(N, 2)], f32>
    %z = fuser.slice %y start [0] stop [min(N, 1)] : !fuser.tv<[sym min(N, 1)], f32>
    func.return %y, %z : !fuser.tv<[sym min(N, 2)], f32>, !fuser.tv<[sym min(N, 1)], f32>
  }
}

// -----
// CHECK-LABEL: @one_element
// CHECK-NEXT: %y = {{.*}}<[1], f32>
// CHECK-NEXT: %z = {{.*}}<[1], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[N = 1]>} {
  func.func @one_element(%x: !fuser.tv<[N], f32>) -> (!fuser.tv<[sym min(N, 2)], f32>, !fuser.tv<[sym min(N, 1)], f32>) {
    %y = fuser.slice %x start [0] stop [min(N, 2)] : !fuser.tv<[sym min(N, 2)], f32>
    %z = fuser.slice %y start [0] stop [min(N, 1)] : !fuser.tv<[sym min(N, 1)], f32>
    func.return %y, %z : !fuser.tv<[sym min(N, 2)], f32>, !fuser.tv<[sym min(N, 1)], f32>
  }
}

// -----
// CHECK-LABEL: @no_element
// CHECK-NEXT: %y = {{.*}}<[0], f32>
// CHECK-NEXT: %z = {{.*}}<[0], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[N = 0]>} {
  func.func @no_element(%x: !fuser.tv<[N], f32>) -> (!fuser.tv<[sym min(N, 2)], f32>, !fuser.tv<[sym min(N, 1)], f32>) {
    %y = fuser.slice %x start [0] stop [min(N, 2)] : !fuser.tv<[sym min(N, 2)], f32>
    %z = fuser.slice %y start [0] stop [min(N, 1)] : !fuser.tv<[sym min(N, 1)], f32>
    func.return %y, %z : !fuser.tv<[sym min(N, 2)], f32>, !fuser.tv<[sym min(N, 1)], f32>
  }
}

// -----
// CHECK-LABEL: @pad_of_a_broadcast
// CHECK-NEXT: %y = {{.*}}<[1], f32>
// CHECK-NEXT: %z = {{.*}}<[3], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 1]>} {
  func.func @pad_of_a_broadcast(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>, %fill: !fuser.scalar<f32>) -> !fuser.tv<[s + 2], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.pad %y, %fill before [1] after [1] : !fuser.tv<[s + 2], f32>
    %n = fuser.neg %z : !fuser.tv<[s + 2], f32>
    func.return %n : !fuser.tv<[s + 2], f32>
  }
}

// -----
// CHECK-LABEL: @flags_go_by_allocation_position
// CHECK-NEXT: <[1, 4], f32> domain<allocation [d1, d0], contiguity [f, n]>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 1]>} {
  func.func @flags_go_by_allocation_position(%x: !fuser.tv<[5, 4], f32>, %s: !fuser.scalar<i64, s>) -> !fuser.tv<[sym s, 4], f32> {
    %y = fuser.slice %x start [0, 0] stop [s, 4] : !fuser.tv<[sym s, 4], f32> domain<allocation [d1, d0], contiguity [f, t]>
    func.return %y : !fuser.tv<[sym s, 4], f32>
  }
}

// -----
// CHECK-LABEL: @merge_and_split
// CHECK-NEXT: fuser.reshape %x : !fuser.tv<[a, b], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[a = 4, b = 3]>} {
  func.func @merge_and_split(%x: !fuser.tv<[3, 4], f32>, %a: !fuser.scalar<i64, a>, %b: !fuser.scalar<i64, b>) -> !fuser.tv<[sym a, sym b], f32> {
    %r = fuser.reshape %x : !fuser.tv<[sym a, sym b], f32>
    %n = fuser.neg %r : !fuser.tv<[sym a, sym b], f32>
    func.return %n : !fuser.tv<[sym a, sym b], f32>
  }
}

// -----
// CHECK-LABEL: @merge_and_broadcast
// CHECK-NEXT: fuser.reshape %x : !fuser.tv<[12, 1], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[a = 12, b = 1]>} {
  func.func @merge_and_broadcast(%x: !fuser.tv<[3, 4], f32>, %a: !fuser.scalar<i64, a>, %b: !fuser.scalar<i64, b>) -> !fuser.tv<[sym a, sym b], f32> {
    %r = fuser.reshape %x : !fuser.tv<[sym a, sym b], f32>
    %n = fuser.neg %r : !fuser.tv<[sym a, sym b], f32>
    func.return %n : !fuser.tv<[sym a, sym b], f32>
  }
}

// -----
// CHECK-LABEL: @identity_reshape
// CHECK-NEXT: fuser.neg %x : !fuser.tv<[3, 4], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[a = 3, b = 4]>} {
  func.func @identity_reshape(%x: !fuser.tv<[3, 4], f32>, %a: !fuser.scalar<i64, a>, %b: !fuser.scalar<i64, b>) -> !fuser.tv<[sym a, sym b], f32> {
    %r = fuser.reshape %x : !fuser.tv<[sym a, sym b], f32>
    %n = fuser.neg %r : !fuser.tv<[sym a, sym b], f32>
    func.return %n : !fuser.tv<[sym a, sym b], f32>
  }
}

// -----
// CHECK-LABEL: @broadcast_add
// CHECK-NEXT: %y = {{.*}}<[1], f32>
// CHECK-NEXT: fuser.add %y, %w : !fuser.tv<[4], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 1]>} {
  func.func @broadcast_add(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>, %w: !fuser.tv<[4], f32>) -> !fuser.tv<[4], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.add %y, %w : !fuser.tv<[4], f32>
    %n = fuser.neg %z : !fuser.tv<[4], f32>
    func.return %n : !fuser.tv<[4], f32>
  }
}

// -----
// CHECK: fuser.guards = {{.*}}s == 4
// CHECK-LABEL: @plain_add
// CHECK-NEXT: %y = {{.*}}<[s], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 4]>} {
  func.func @plain_add(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>, %w: !fuser.tv<[4], f32>) -> !fuser.tv<[4], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.add %y, %w : !fuser.tv<[4], f32>
    %n = fuser.neg %z : !fuser.tv<[4], f32>
    func.return %n : !fuser.tv<[4], f32>
  }
}

// -----
// CHECK-LABEL: @real_reduction
// CHECK: fuser.reduce add %y : !fuser.tv<[red s], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 3]>} {
  func.func @real_reduction(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>) -> !fuser.tv<[], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.reduce add %y : !fuser.tv<[red s], f32>
    %n = fuser.neg %z : !fuser.tv<[], f32>
    func.return %n : !fuser.tv<[], f32>
  }
}

// -----
// CHECK-LABEL: @reduction_of_a_broadcast
// CHECK: %z = fuser.squeeze %y axes [0]
// CHECK-NEXT: fuser.neg %z
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 1]>} {
  func.func @reduction_of_a_broadcast(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>) -> !fuser.tv<[], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.reduce add %y : !fuser.tv<[red s], f32>
    %n = fuser.neg %z : !fuser.tv<[], f32>
    func.return %n : !fuser.tv<[], f32>
  }
}

// -----
// CHECK-LABEL: @reduction_of_nothing
// CHECK: fuser.reduce add %y : !fuser.tv<[red 0], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 0]>} {
  func.func @reduction_of_nothing(%x: !fuser.tv<[5], f32>, %s: !fuser.scalar<i64, s>) -> !fuser.tv<[], f32> {
    %y = fuser.slice %x start [0] stop [s] : !fuser.tv<[sym s], f32>
    %z = fuser.reduce add %y : !fuser.tv<[red s], f32>
    %n = fuser.neg %z : !fuser.tv<[], f32>
    func.return %n : !fuser.tv<[], f32>
  }
}

// -----
// CHECK-LABEL: @expand_of_nothing
// CHECK-NEXT: fuser.neg %x : !fuser.tv<[1, 4], f32>
builtin.module attributes {fuser.sizes = #fuser.bindings<[s = 1]>} {
  func.func @expand_of_nothing(%x: !fuser.tv<[1, 4], f32>, %s: !fuser.scalar<i64, s>) -> !fuser.tv<[expand s, 4], f32> {
    %e = fuser.expand %x : !fuser.tv<[expand s, 4], f32>
    %n = fuser.neg %e : !fuser.tv<[expand s, 4], f32>
    func.return %n : !fuser.tv<[expand s, 4], f32>
  }
}
