// RUN: fuser-opt %s --split-input-file --pass pre-segment,segment,auto-schedule,build-loops | filecheck %s

// CHECK-LABEL: @transposed_operand
// CHECK-NEXT: %[[OUT:.*]] = host.alloc strides [N, 1]
// CHECK-NEXT: %[[VIEW:.*]] = host.view %b strides [1, K] offset 0
// CHECK-NEXT: host.library matmul %a, %[[VIEW]], %[[OUT]] outputs [0]
func.func @transposed_operand(%a: !fuser.tv<[M, K], f32>, %b: !fuser.tv<[N, K], f32>) -> !fuser.tv<[M, N, red K], f32> {
  %t = fuser.permute %b order [1, 0] : !fuser.tv<[K, N], f32>
  %c = fuser.matmul %a, %t : !fuser.tv<[M, N, red K], f32>
  func.return %c : !fuser.tv<[M, N, red K], f32>
}

// -----

// CHECK-LABEL: @one_call_for_both_parts
// CHECK: host.constant true
// CHECK: host.library attention {{.*}} outputs [1, 0]
// CHECK-NEXT: func.return
func.func @one_call_for_both_parts(%x: !fuser.tv<[B, H, L, 64], f16>, %scale: !fuser.scalar<f64>) -> (!fuser.tv<[B, H, L], f32>, !fuser.tv<[B, H, L, 64], f16>) {
  %p = fuser.constant 0.0 : !fuser.tv<[], f64>
  %causal = fuser.constant true : !fuser.tv<[], i1>
  %lse = fuser.attention logsumexp %x, %x, %x, %p, %causal, %scale : !fuser.tv<[B, H, L], f32>
  %out = fuser.attention output %x, %x, %x, %p, %causal, %scale : !fuser.tv<[B, H, L, 64], f16>
  func.return %lse, %out : !fuser.tv<[B, H, L], f32>, !fuser.tv<[B, H, L, 64], f16>
}
