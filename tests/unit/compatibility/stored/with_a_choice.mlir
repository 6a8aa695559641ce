builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 64, N = 1024]>, fuser.guards = #fuser.conditions<[M >= 1, N >= 1, 3 * N >= 0, (N mod 8) == 0, ((N + 7) floordiv 8) >= 113, ((N + 7) floordiv 8) < 129, M < 264]>} {
  func.func @softmax(%x: !fuser.tv<[M, N], bf16>) -> !fuser.tv<[M, N], bf16> {
    %y = host.call @softmax_segment0 %x : !fuser.tv<[M, N], bf16>
    func.return %y : !fuser.tv<[M, N], bf16>
  }
  func.func private @softmax_segment0(%x: !fuser.tv<[M, N], bf16>) -> !fuser.tv<[M, N], bf16> attributes {fuser.choice = #fuser.choice<inner_persistent, vector = 8, row_threads = 1, column_threads = 128, batch = 1, cluster = 1, blocks = 1, skew = false, persistent = true, contiguous_batch = false, periodic = false, resident = 0, keep = false>} {
    %wide = fuser.cast %x : !fuser.tv<[M, N], f32>
    %max, %0 = fuser.reduce max_sum_exp %wide approx : !fuser.tv<[M, red N], f32>, !fuser.tv<[M, red N], f32>
    %row_max = fuser.broadcast %max axes [1] : !fuser.tv<[M, 1], f32>
    %shifted = fuser.sub %wide, %row_max : !fuser.tv<[M, N], f32>
    %exp = fuser.exp %shifted approx : !fuser.tv<[M, N], f32>
    %1 = fuser.constant -inf : !fuser.tv<[], f32>
    %2 = fuser.eq %max, %1 : !fuser.tv<[M], i1>
    %3 = fuser.constant nan : !fuser.tv<[], f32>
    %sum = fuser.where %2, %3, %0 : !fuser.tv<[M], f32>
    %scale = fuser.reciprocal %sum approx : !fuser.tv<[M], f32>
    %row_scale = fuser.broadcast %scale axes [1] : !fuser.tv<[M, 1], f32>
    %ratio = fuser.mul %exp, %row_scale : !fuser.tv<[M, N], f32>
    %y = fuser.cast %ratio : !fuser.tv<[M, N], bf16>
    func.return %y : !fuser.tv<[M, N], bf16>
  }
}
