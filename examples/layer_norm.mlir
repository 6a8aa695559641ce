// Layer normalization of M rows of 4096 bfloat16 values, computed in f32.
//   fuser-run examples/layer_norm.mlir --sizes M=16384
//   fuser-opt examples/layer_norm.mlir --pass fuser-pipeline -t cuda
builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 256]>} {
  func.func @layer_norm(
      %x: !fuser.tv<[M, 4096], bf16>,
      %weight: !fuser.tv<[4096], bf16>,
      %bias: !fuser.tv<[4096], bf16>) -> !fuser.tv<[M, 4096], bf16> {
    %wide = fuser.cast %x : !fuser.tv<[M, 4096], f32>
    %mean, %m2, %count = fuser.reduce welford %wide
        : !fuser.tv<[M, red 4096], f32>, !fuser.tv<[M, red 4096], f32>, !fuser.tv<[M, red 4096], f32>

    %inverse_n = fuser.constant 0.000244140625 : !fuser.tv<[], f32>
    %epsilon = fuser.constant 1.0e-5 : !fuser.tv<[], f32>
    %variance = fuser.mul %m2, %inverse_n : !fuser.tv<[M], f32>
    %stable = fuser.add %variance, %epsilon : !fuser.tv<[M], f32>
    %rstd = fuser.rsqrt %stable : !fuser.tv<[M], f32>

    %row_mean = fuser.broadcast %mean axes [1] : !fuser.tv<[M, 1], f32>
    %row_rstd = fuser.broadcast %rstd axes [1] : !fuser.tv<[M, 1], f32>
    %centred = fuser.sub %wide, %row_mean : !fuser.tv<[M, 4096], f32>
    %normal = fuser.mul %centred, %row_rstd : !fuser.tv<[M, 4096], f32>

    %w = fuser.cast %weight : !fuser.tv<[4096], f32>
    %b = fuser.cast %bias : !fuser.tv<[4096], f32>
    %column_w = fuser.broadcast %w axes [0] : !fuser.tv<[1, 4096], f32>
    %column_b = fuser.broadcast %b axes [0] : !fuser.tv<[1, 4096], f32>
    %scaled = fuser.mul %normal, %column_w : !fuser.tv<[M, 4096], f32>
    %shifted = fuser.add %scaled, %column_b : !fuser.tv<[M, 4096], f32>
    %y = fuser.cast %shifted : !fuser.tv<[M, 4096], bf16>
    func.return %y : !fuser.tv<[M, 4096], bf16>
  }
}
