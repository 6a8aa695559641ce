// Softmax over the rows of a bfloat16 matrix whose two sizes are known only at run time.
//   fuser-run examples/softmax.mlir --sizes M=4,N=50257
//   fuser-opt examples/softmax.mlir --pass pre-segment
builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 64, N = 1024]>} {
  func.func @softmax(%x: !fuser.tv<[M, N], bf16>) -> !fuser.tv<[M, N], bf16> {
    %wide = fuser.cast %x : !fuser.tv<[M, N], f32>
    %max = fuser.reduce max %wide : !fuser.tv<[M, red N], f32>
    %row_max = fuser.broadcast %max axes [1] : !fuser.tv<[M, 1], f32>
    %shifted = fuser.sub %wide, %row_max : !fuser.tv<[M, N], f32>
    %exp = fuser.exp %shifted : !fuser.tv<[M, N], f32>
    %sum = fuser.reduce add %exp : !fuser.tv<[M, red N], f32>
    %scale = fuser.reciprocal %sum : !fuser.tv<[M], f32>
    %row_scale = fuser.broadcast %scale axes [1] : !fuser.tv<[M, 1], f32>
    %ratio = fuser.mul %exp, %row_scale : !fuser.tv<[M, N], f32>
    %y = fuser.cast %ratio : !fuser.tv<[M, N], bf16>
    func.return %y : !fuser.tv<[M, N], bf16>
  }
}
