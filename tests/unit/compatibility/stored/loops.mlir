builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 4, N = 64]>, fuser.guards = #fuser.conditions<[M >= 1, N >= 1, 3 * N >= 0, (N mod 8) == 0, ((N + 7) floordiv 8) >= 8, ((N + 7) floordiv 8) < 9, M < 264, (in0.address mod 16) == 0]>} {
  func.func @softmax(%x: !fuser.tv<[M, N], bf16>) -> !fuser.tv<[M, N], bf16> {
    %y = host.alloc strides [N, 1] : !fuser.tv<[M, N], bf16>
    host.launch @softmax_inner_persistent_max_sum_exp_sub_reciprocal_k0 %x, %y
    func.return %y : !fuser.tv<[M, N], bf16>
  }
  func.func private @softmax_inner_persistent_max_sum_exp_sub_reciprocal_k0(%x: memref<?xbf16> {nv.align = #fuser.int<16>}, %y: memref<?xbf16> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<inner_persistent>, nv.launch = #fuser.bindings<[BIDx = ((M + 3) floordiv 4), TIDx = 8, TIDy = 4]>} {
    %x_1 = loop.view %x strides [N, 1] : memref<?xbf16>
    %y_1 = loop.view %y strides [N, 1] : memref<?xbf16>
    %x_cache = loop.buffer shape [((M + 3) floordiv 4), 4, 8, ((N + 63) floordiv 64), 8] at [bid.x, tid.y, tid.x, 0, 0] : memref<?xbf16, "local">
    loop.for i.0 below ((N + 63) floordiv 64) {
      loop.for i.1 below 8 kind Vectorize {
        loop.if [bid.x < ((M + 3) floordiv 4), tid.y < 4, tid.x < 8, 64 * i.0 + i.1 + 8 * tid.x < N, 4 * bid.x + tid.y < M] {
          %0 = loop.load %x_1 at [4 * bid.x + tid.y, 64 * i.0 + i.1 + 8 * tid.x] : bf16
          loop.store %0, %x_cache at [bid.x, tid.y, tid.x, i.0, i.1]
        }
      }
    }
    %max = loop.buffer shape [((M + 3) floordiv 4), 4] at [bid.x, tid.y] : memref<?xf32, "local">
    %max_1 = loop.buffer shape [((M + 3) floordiv 4), 4] at [bid.x, tid.y] : memref<?xf32, "local">
    %1 = arith.constant 0xff800000 : f32
    loop.store %1, %max at [bid.x, tid.y]
    %2 = arith.constant 0.000000e+00 : f32
    loop.store %2, %max_1 at [bid.x, tid.y]
    loop.for i.2 below ((N + 63) floordiv 64) {
      loop.for i.3 below 8 kind Vectorize {
        loop.if [bid.x < ((M + 3) floordiv 4), tid.y < 4, tid.x < 8, 64 * i.2 + i.3 + 8 * tid.x < N, 4 * bid.x + tid.y < M] {
          %3 = loop.load %x_cache at [bid.x, tid.y, tid.x, i.2, i.3] : bf16
          %4 = arith.extf %3 : bf16 to f32
          %5 = loop.load %max at [bid.x, tid.y] : f32
          %6 = loop.load %max_1 at [bid.x, tid.y] : f32
          %7 = arith.maximumf %5, %4 : f32
          loop.store %7, %max at [bid.x, tid.y]
        }
      }
    }
    loop.for i.4 below ((N + 63) floordiv 64) {
      loop.for i.5 below 8 kind Vectorize {
        loop.if [bid.x < ((M + 3) floordiv 4), tid.y < 4, tid.x < 8, 64 * i.4 + i.5 + 8 * tid.x < N, 4 * bid.x + tid.y < M] {
          %8 = loop.load %x_cache at [bid.x, tid.y, tid.x, i.4, i.5] : bf16
          %9 = arith.extf %8 : bf16 to f32
          %10 = loop.load %max at [bid.x, tid.y] : f32
          %11 = loop.load %max_1 at [bid.x, tid.y] : f32
          %12 = arith.constant 0xff800000 : f32
          %13 = arith.cmpf oeq, %10, %12 : f32
          %14 = arith.constant 0.000000e+00 : f32
          %15 = arith.select %13, %14, %10 : f32
          %16 = arith.subf %9, %15 : f32
          %17 = arith.constant 1.44269502 : f32
          %18 = arith.mulf %16, %17 : f32
          %19 = nv.intrinsic ex2_approx_ftz %18 : f32
          %20 = arith.addf %11, %19 : f32
          loop.store %20, %max_1 at [bid.x, tid.y]
        }
      }
    }
    loop.all_reduce max_sum_exp %max, %max_1 over [TIDx] approx
    loop.for i.6 below ((N + 63) floordiv 64) {
      loop.for i.7 below 8 kind Vectorize {
        loop.if [bid.x < ((M + 3) floordiv 4), tid.y < 4, tid.x < 8, 64 * i.6 + i.7 + 8 * tid.x < N, 4 * bid.x + tid.y < M] {
          %21 = loop.load %x_cache at [bid.x, tid.y, tid.x, i.6, i.7] : bf16
          %22 = arith.extf %21 : bf16 to f32
          %23 = loop.load %max at [bid.x, tid.y] : f32
          %24 = arith.subf %22, %23 : f32
          %25 = arith.constant 1.44269502 : f32
          %26 = arith.mulf %24, %25 : f32
          %27 = nv.intrinsic ex2_approx_ftz %26 : f32
          %28 = arith.constant 0xff800000 : f32
          %29 = arith.cmpf oeq, %23, %28 : f32
          %30 = arith.constant 0x7fc00000 : f32
          %31 = loop.load %max_1 at [bid.x, tid.y] : f32
          %32 = arith.select %29, %30, %31 : f32
          %33 = nv.intrinsic rcp_approx %32 : f32
          %34 = arith.mulf %27, %33 : f32
          %35 = arith.truncf %34 : f32 to bf16
          loop.store %35, %y_1 at [4 * bid.x + tid.y, 64 * i.6 + i.7 + 8 * tid.x]
        }
      }
    }
    func.return
  }
}
