builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 64]>, fuser.guards = #fuser.conditions<[M >= 1, (in0.address mod 16) == 0, M < 2147483648, 2048 * M < 2147481088]>} {
  func.func @row_sum(%x: !fuser.tv<[M, 2048], f32>) -> !fuser.tv<[M], f32> {
    %sum_out = host.alloc strides [1] : !fuser.tv<[M], f32>
    host.launch @row_sum_user_sum_k0 %x, %sum_out
    func.return %sum_out : !fuser.tv<[M], f32>
  }
  "gpu.module"() <{sym_name = "kernels"}> ({
    "gpu.func"() <{function_type = (memref<?xf32>, memref<?xf32>) -> (), kernel}> ({
    ^bb0(%x: memref<?xf32>, %sum_out: memref<?xf32>):
      %sum = memref.alloca() : memref<1xf32, "local">
      %0 = arith.constant 0.000000e+00 : f32
      %1 = arith.constant 0 : index
      memref.store %0, %sum[%1] : memref<1xf32, "local">
      %partial = memref.alloca() : memref<1xf32, "local">
      %2 = arith.constant 0.000000e+00 : f32
      memref.store %2, %partial[%1] : memref<1xf32, "local">
      %3 = arith.constant 4 : index
      %4 = arith.constant 1 : index
      %5 = arith.constant 2048 : index
      %6 = "gpu.block_id"() <{dimension = #gpu<dim x>}> : () -> index
      %7 = arith.muli %6, %5 : index
      %8 = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
      %9 = arith.muli %8, %3 : index
      %10 = arith.addi %7, %9 : index
      %11 = arith.constant 512 : index
      scf.for %12 = %1 to %3 step %4 {
        %loaded = memref.alloca() : memref<4xf32, "local">
        %13 = arith.muli %12, %11 : index
        %14 = arith.addi %10, %13 : index
        %15 = vector.load %x[%14] : memref<?xf32>, vector<4xf32>
        vector.store %15, %loaded[%1] : memref<4xf32, "local">, vector<4xf32>
        scf.for %16 = %1 to %3 step %4 {
          %17 = memref.load %loaded[%16] : memref<4xf32, "local">
          %18 = memref.load %partial[%1] : memref<1xf32, "local">
          %19 = arith.addf %18, %17 : f32
          memref.store %19, %partial[%1] : memref<1xf32, "local">
        } {nv.unroll}
      }
      %20 = memref.load %partial[%1] : memref<1xf32, "local">
      %21 = memref.load %sum[%1] : memref<1xf32, "local">
      %22 = arith.addf %21, %20 : f32
      memref.store %22, %sum[%1] : memref<1xf32, "local">
      %23 = nv.shared offset 0 : memref<4xf32, "shared">
      %24 = memref.load %sum[%1] : memref<1xf32, "local">
      %25 = nv.shuffle %24 keep 31 flip 1 : f32
      %26 = arith.addf %24, %25 : f32
      %27 = nv.shuffle %26 keep 31 flip 2 : f32
      %28 = arith.addf %26, %27 : f32
      %29 = nv.shuffle %28 keep 31 flip 4 : f32
      %30 = arith.addf %28, %29 : f32
      %31 = nv.shuffle %30 keep 31 flip 8 : f32
      %32 = arith.addf %30, %31 : f32
      %33 = nv.shuffle %32 keep 31 flip 16 : f32
      %34 = arith.addf %32, %33 : f32
      %35 = arith.constant 32 : index
      %36 = arith.remui %8, %35 : index
      %37 = arith.cmpi eq, %36, %1 : index
      %38 = arith.divui %8, %35 : index
      scf.if %37 {
        memref.store %34, %23[%38] : memref<4xf32, "shared">
      }
      "gpu.barrier"() : () -> ()
      %39 = arith.remui %36, %3 : index
      %40 = memref.load %23[%39] : memref<4xf32, "shared">
      memref.store %40, %sum[%1] : memref<1xf32, "local">
      %41 = memref.load %sum[%1] : memref<1xf32, "local">
      %42 = nv.shuffle %41 keep 31 flip 1 : f32
      %43 = arith.addf %41, %42 : f32
      %44 = nv.shuffle %43 keep 31 flip 2 : f32
      %45 = arith.addf %43, %44 : f32
      memref.store %45, %sum[%1] : memref<1xf32, "local">
      %46 = memref.load %sum[%1] : memref<1xf32, "local">
      %47 = arith.cmpi eq, %8, %1 : index
      scf.if %47 {
        memref.store %46, %sum_out[%6] : memref<?xf32>
      }
      "gpu.return"() : () -> ()
    }) {sym_name = "row_sum_user_sum_k0", fuser.scheduler = #fuser.word<user>, nv.launch = #fuser.bindings<[BIDx = M, TIDx = 128]>, nv.sizes = #fuser.words<[]>, nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<16>} : () -> ()
  }) : () -> ()
}
