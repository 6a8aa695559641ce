// RUN: fuser-opt %s --split-input-file --pass infer-input-order,prepare-aliases,infer-layouts | filecheck %s

// CHECK-LABEL: @views_of_an_input
// CHECK-NEXT: %s = host.view %x strides [1, 8] offset 2 : !fuser.tv<[4, 4], f32>
// CHECK-NEXT: %e = host.view %x strides [0, 1] offset 0 : !fuser.tv<[expand 3, 32], f32>
func.func @views_of_an_input(%x: !fuser.tv<[4, 8], f32>) -> (!fuser.tv<[4, 4], f32>, !fuser.tv<[expand 3, 32], f32>) {
  %t = fuser.permute %x order [1, 0] : !fuser.tv<[8, 4], f32>
  %s = fuser.slice %t start [2, 0] stop [6, 4] : !fuser.tv<[4, 4], f32>
  %r = fuser.reshape %x : !fuser.tv<[1, 32], f32>
  %e = fuser.expand %r : !fuser.tv<[expand 3, 32], f32>
  func.return %s, %e : !fuser.tv<[4, 4], f32>, !fuser.tv<[expand 3, 32], f32>
}

// -----

// CHECK-LABEL: @computed_from_an_expanded_input
// CHECK: fuser.copy %n : !fuser.tv<[3, 8], f32>
func.func @computed_from_an_expanded_input(%x: !fuser.tv<[expand 3, 8], f32>) -> !fuser.tv<[expand 3, 8], f32> {
  %n = fuser.neg %x : !fuser.tv<[expand 3, 8], f32>
  func.return %n : !fuser.tv<[expand 3, 8], f32>
}

// -----

// CHECK-LABEL: @no_views
// CHECK-NOT: host.view
func.func @no_views(%x: !fuser.tv<[4, 8], f32>) -> (!fuser.tv<[32], f32>, !fuser.tv<[8, 4], f32>, !fuser.tv<[32], f32>) {
  %t = fuser.permute %x order [1, 0] : !fuser.tv<[8, 4], f32>
  %not_strided = fuser.reshape %t : !fuser.tv<[32], f32>
  %declared = fuser.permute %x order [1, 0] : !fuser.tv<[8, 4], f32> domain<allocation [d0, d1]>
  %n = fuser.neg %x : !fuser.tv<[4, 8], f32>
  %computed = fuser.reshape %n : !fuser.tv<[32], f32>
  func.return %not_strided, %declared, %computed : !fuser.tv<[32], f32>, !fuser.tv<[8, 4], f32>, !fuser.tv<[32], f32>
}

// -----

// CHECK-LABEL: @largest_input_decides
// CHECK-NEXT: fuser.add {{.*}} domain<allocation [d0, d2, d1]>
// CHECK-NEXT: fuser.reduce {{.*}} domain<allocation [d0, d2, d1]>
// CHECK-NEXT: fuser.neg {{.*}} domain<allocation [d1, d0, d2]>
// CHECK-NEXT: %tie = fuser.add %x, %z : !fuser.tv<[N, C, W], f32>{{$}}
func.func @largest_input_decides(%bias: !fuser.tv<[1, C, W], f32>, %x: !fuser.tv<[N, C, W], f32> {fuser.domain = #fuser.domain<allocation [d0, d2, d1]>}, %z: !fuser.tv<[N, C, W], f32>) -> (!fuser.tv<[red N, C, W], f32>, !fuser.tv<[N, C, W], f32>, !fuser.tv<[N, C, W], f32>) {
  %a = fuser.add %bias, %x : !fuser.tv<[N, C, W], f32>
  %s = fuser.reduce add %a : !fuser.tv<[red N, C, W], f32>
  %declared = fuser.neg %a : !fuser.tv<[N, C, W], f32> domain<allocation [d1, d0, d2]>
  %tie = fuser.add %x, %z : !fuser.tv<[N, C, W], f32>
  func.return %s, %declared, %tie : !fuser.tv<[red N, C, W], f32>, !fuser.tv<[N, C, W], f32>, !fuser.tv<[N, C, W], f32>
}

// -----

// CHECK: fuser.guards = {{.*}}in0.stride0 lt in0.stride1
// CHECK: @really_transposed(%x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<allocation [d1, d0], contiguity [f, f]>}
// CHECK-SAME: %y: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<contiguity [f, f]>}
builtin.module attributes {fuser.sizes = #fuser.bindings<[in0.stride0 = 1, in0.stride1 = 4, in1.stride0 = 12, in1.stride1 = 2]>} {
  func.func @really_transposed(%x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<contiguity [f, f]>}, %y: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<contiguity [f, f]>}) -> !fuser.tv<[4, 6], f32> {
    %a = fuser.add %x, %y : !fuser.tv<[4, 6], f32>
    func.return %a : !fuser.tv<[4, 6], f32>
  }
}
