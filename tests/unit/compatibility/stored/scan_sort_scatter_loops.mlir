builtin.module attributes {fuser.sizes = #fuser.bindings<[N = 1500]>, fuser.guards = #fuser.conditions<[N >= 1, N >= 2, N >= 1025, N < 2049, (in0.address mod 16) == 0, (in1.address mod 16) == 0]>} {
  func.func @ranks(%x: !fuser.tv<[3, N], bf16>, %at: !fuser.tv<[3, 4], i64>) -> (!fuser.tv<[3, N], bf16>, !fuser.tv<[3, 2], i64>, !fuser.tv<[3, N], bf16>) {
    %sums = host.alloc strides [N, 1] : !fuser.tv<[3, N], bf16>
    host.launch @ranks_scan_cumsum_k0 %x, %sums
    %top = host.alloc strides [2, 1] : !fuser.tv<[3, 2], i64>
    %0 = host.alloc strides [4, 2, 1] : !fuser.tv<[3, 2, 2], f32>
    %1 = host.alloc strides [4, 2, 1] : !fuser.tv<[3, 2, 2], i32>
    host.launch @ranks_sort_argsort_k0 %sums, %0, %1
    host.launch @ranks_sort_argsort_part2_k0 %top, %0, %1
    %2 = host.alloc strides [N, 1] : !fuser.tv<[3, N], i32>
    host.launch @ranks_scatter_k0 %at, %2
    host.launch @ranks_scatter_part2_k0 %at, %2
    %marked = host.alloc strides [N, 1] : !fuser.tv<[3, N], bf16>
    host.launch @ranks_pointwise_ge_where_k0 %2, %x, %marked
    func.return %sums, %top, %marked : !fuser.tv<[3, N], bf16>, !fuser.tv<[3, 2], i64>, !fuser.tv<[3, N], bf16>
  }
  func.func private @ranks_scan_cumsum_k0(%x: memref<?xbf16> {nv.align = #fuser.int<16>}, %sums: memref<?xbf16> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<scan>, nv.launch = #fuser.bindings<[BIDx = 3, BIDy = 1, TIDx = 128]>} {
    %x_1 = loop.view %x strides [N, 1] : memref<?xbf16>
    %sums_1 = loop.view %sums strides [N, 1] : memref<?xbf16>
    %0 = memref.alloca() : memref<1xf32, "local">
    %1 = memref.alloca() : memref<8xf32, "local">
    %2 = arith.constant 0.000000e+00 : f32
    loop.store %2, %0 at [0]
    loop.for i.0 below ((N + 1023) floordiv 1024) {
      loop.for i.1 below 8 kind Unroll {
        %3 = arith.constant 0.000000e+00 : f32
        loop.store %3, %1 at [i.1]
      }
      loop.for i.2 below 8 kind Vectorize {
        loop.if [(tid.x floordiv 128) + bid.x < 3, 1024 * ((N + 1023) floordiv 1024) * bid.y + 8 * (tid.x mod 128) + 1024 * i.0 + i.2 < N] {
          %4 = loop.load %x_1 at [(tid.x floordiv 128) + bid.x, 1024 * ((N + 1023) floordiv 1024) * bid.y + 8 * (tid.x mod 128) + 1024 * i.0 + i.2] : bf16
          %5 = arith.extf %4 : bf16 to f32
          loop.store %5, %1 at [i.2]
        }
      }
      %6 = loop.load %1 at [0] : f32
      %7 = loop.load %1 at [1] : f32
      %8 = arith.addf %6, %7 : f32
      loop.store %8, %1 at [1]
      %9 = loop.load %1 at [2] : f32
      %10 = arith.addf %8, %9 : f32
      loop.store %10, %1 at [2]
      %11 = loop.load %1 at [3] : f32
      %12 = arith.addf %10, %11 : f32
      loop.store %12, %1 at [3]
      %13 = loop.load %1 at [4] : f32
      %14 = arith.addf %12, %13 : f32
      loop.store %14, %1 at [4]
      %15 = loop.load %1 at [5] : f32
      %16 = arith.addf %14, %15 : f32
      loop.store %16, %1 at [5]
      %17 = loop.load %1 at [6] : f32
      %18 = arith.addf %16, %17 : f32
      loop.store %18, %1 at [6]
      %19 = loop.load %1 at [7] : f32
      %20 = arith.addf %18, %19 : f32
      loop.store %20, %1 at [7]
      %21 = arith.constant 0.000000e+00 : f32
      %22 = memref.alloca() : memref<1024xf32, "shared">
      loop.store %20, %22 at [tid.x]
      "gpu.barrier"() : () -> ()
      %23 = loop.load %22 at [tid.x - 1] when [(tid.x mod 128) >= 1] : f32
      %24 = loop.test [(tid.x mod 128) >= 1] : i1
      %25 = arith.select %24, %23, %21 : f32
      %26 = arith.addf %25, %20 : f32
      loop.store %26, %22 at [tid.x + 128]
      "gpu.barrier"() : () -> ()
      %27 = loop.load %22 at [tid.x + 126] when [(tid.x mod 128) >= 2] : f32
      %28 = loop.test [(tid.x mod 128) >= 2] : i1
      %29 = arith.select %28, %27, %21 : f32
      %30 = arith.addf %29, %26 : f32
      loop.store %30, %22 at [tid.x + 256]
      "gpu.barrier"() : () -> ()
      %31 = loop.load %22 at [tid.x + 252] when [(tid.x mod 128) >= 4] : f32
      %32 = loop.test [(tid.x mod 128) >= 4] : i1
      %33 = arith.select %32, %31, %21 : f32
      %34 = arith.addf %33, %30 : f32
      loop.store %34, %22 at [tid.x + 384]
      "gpu.barrier"() : () -> ()
      %35 = loop.load %22 at [tid.x + 376] when [(tid.x mod 128) >= 8] : f32
      %36 = loop.test [(tid.x mod 128) >= 8] : i1
      %37 = arith.select %36, %35, %21 : f32
      %38 = arith.addf %37, %34 : f32
      loop.store %38, %22 at [tid.x + 512]
      "gpu.barrier"() : () -> ()
      %39 = loop.load %22 at [tid.x + 496] when [(tid.x mod 128) >= 16] : f32
      %40 = loop.test [(tid.x mod 128) >= 16] : i1
      %41 = arith.select %40, %39, %21 : f32
      %42 = arith.addf %41, %38 : f32
      loop.store %42, %22 at [tid.x + 640]
      "gpu.barrier"() : () -> ()
      %43 = loop.load %22 at [tid.x + 608] when [(tid.x mod 128) >= 32] : f32
      %44 = loop.test [(tid.x mod 128) >= 32] : i1
      %45 = arith.select %44, %43, %21 : f32
      %46 = arith.addf %45, %42 : f32
      loop.store %46, %22 at [tid.x + 768]
      "gpu.barrier"() : () -> ()
      %47 = loop.load %22 at [tid.x + 704] when [(tid.x mod 128) >= 64] : f32
      %48 = loop.test [(tid.x mod 128) >= 64] : i1
      %49 = arith.select %48, %47, %21 : f32
      %50 = arith.addf %49, %46 : f32
      loop.store %50, %22 at [tid.x + 896]
      "gpu.barrier"() : () -> ()
      %51 = loop.load %22 at [tid.x + 895] when [(tid.x mod 128) >= 1] : f32
      %52 = loop.test [(tid.x mod 128) >= 1] : i1
      %53 = arith.select %52, %51, %21 : f32
      %54 = loop.load %22 at [-(tid.x mod 128) + tid.x + 1023] : f32
      %55 = loop.load %0 at [0] : f32
      %56 = arith.addf %55, %54 : f32
      loop.store %56, %0 at [0]
      %57 = arith.addf %55, %53 : f32
      loop.for i.3 below 8 kind Vectorize {
        loop.if [(tid.x floordiv 128) + bid.x < 3, 1024 * ((N + 1023) floordiv 1024) * bid.y + 8 * (tid.x mod 128) + 1024 * i.0 + i.3 < N] {
          %58 = loop.load %1 at [i.3] : f32
          %59 = arith.addf %57, %58 : f32
          %60 = arith.truncf %59 : f32 to bf16
          loop.store %60, %sums_1 at [(tid.x floordiv 128) + bid.x, 1024 * ((N + 1023) floordiv 1024) * bid.y + 8 * (tid.x mod 128) + 1024 * i.0 + i.3]
        }
      }
    }
    func.return
  }
  func.func private @ranks_sort_argsort_k0(%sums: memref<?xbf16> {nv.align = #fuser.int<16>}, %0: memref<?xf32> {nv.align = #fuser.int<16>}, %1: memref<?xi32> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<sort>, nv.launch = #fuser.bindings<[BIDx = 6, TIDx = 1024]>} {
    %sums_1 = loop.view %sums strides [N, 1] : memref<?xbf16>
    %2 = loop.view %0 strides [4, 2, 1] : memref<?xf32>
    %3 = loop.view %1 strides [4, 2, 1] : memref<?xi32>
    %4 = arith.constant 0xff800000 : f32
    %5 = loop.value 1024 * (((tid.x floordiv 1024) + bid.x) mod 2) + (tid.x mod 1024) : i32
    %6 = memref.alloca() : memref<1xf32, "local">
    %7 = memref.alloca() : memref<1xi32, "local">
    loop.store %4, %6 at [0]
    loop.store %5, %7 at [0]
    loop.if [((1024 * bid.x + tid.x) floordiv 2048) < 3, 1024 * (((tid.x floordiv 1024) + bid.x) mod 2) + (tid.x mod 1024) < N] {
      %8 = loop.load %sums_1 at [((1024 * bid.x + tid.x) floordiv 2048), 1024 * (((tid.x floordiv 1024) + bid.x) mod 2) + (tid.x mod 1024)] : bf16
      %9 = arith.extf %8 : bf16 to f32
      loop.store %9, %6 at [0]
    }
    %10 = memref.alloca() : memref<2048xf32, "shared">
    %11 = memref.alloca() : memref<2048xi32, "shared">
    %12 = arith.constant 2 : i32
    %13 = arith.constant 1 : i32
    %14 = memref.alloca() : memref<1xi32, "local">
    %15 = memref.alloca() : memref<1xi32, "local">
    loop.store %12, %14 at [0]
    loop.store %13, %15 at [0]
    %16 = loop.value tid.x : i32
    %17 = loop.value (tid.x mod 1024) : i32
    loop.for i.0 below 55 {
      %18 = loop.load %14 at [0] : i32
      %19 = loop.load %15 at [0] : i32
      %20 = loop.load %6 at [0] : f32
      %21 = loop.load %7 at [0] : i32
      loop.store %20, %10 at [1024 * (i.0 mod 2) + tid.x]
      loop.store %21, %11 at [1024 * (i.0 mod 2) + tid.x]
      "gpu.barrier"() : () -> ()
      %22 = arith.xori %16, %19 : i32
      loop.bind g.0 %22 below 1024
      %23 = loop.load %10 at [1024 * (i.0 mod 2) + g.0] : f32
      %24 = loop.load %11 at [1024 * (i.0 mod 2) + g.0] : i32
      %25 = arith.andi %17, %18 : i32
      %26 = arith.constant 0 : i32
      %27 = arith.cmpi eq, %25, %26 : i32
      %28 = arith.andi %17, %19 : i32
      %29 = arith.constant 0 : i32
      %30 = arith.cmpi eq, %28, %29 : i32
      %31 = arith.xori %27, %30 : i1
      %32 = arith.cmpi slt, %21, %24 : i32
      %33 = arith.cmpf olt, %20, %23 : f32
      %34 = arith.cmpf oeq, %20, %20 : f32
      %35 = arith.cmpf une, %23, %23 : f32
      %36 = arith.andi %34, %35 : i1
      %37 = arith.ori %33, %36 : i1
      %38 = arith.constant true
      %39 = arith.xori %37, %38 : i1
      %40 = arith.cmpf olt, %23, %20 : f32
      %41 = arith.cmpf oeq, %23, %23 : f32
      %42 = arith.cmpf une, %20, %20 : f32
      %43 = arith.andi %41, %42 : i1
      %44 = arith.ori %40, %43 : i1
      %45 = arith.select %32, %39, %44 : i1
      %46 = arith.xori %31, %45 : i1
      %47 = arith.select %46, %20, %23 : f32
      %48 = arith.select %46, %21, %24 : i32
      loop.store %47, %6 at [0]
      loop.store %48, %7 at [0]
      %49 = arith.constant 1 : i32
      %50 = arith.cmpi eq, %19, %49 : i32
      %51 = arith.constant 2 : i32
      %52 = arith.muli %18, %51 : i32
      %53 = arith.select %50, %52, %18 : i32
      loop.store %53, %14 at [0]
      %54 = arith.constant 2 : i32
      %55 = arith.divui %19, %54 : i32
      %56 = arith.select %50, %18, %55 : i32
      loop.store %56, %15 at [0]
    }
    %57 = loop.load %6 at [0] : f32
    %58 = loop.load %7 at [0] : i32
    loop.if [((1024 * bid.x + tid.x) floordiv 2048) < 3, (tid.x mod 1024) < 2] {
      loop.store %57, %2 at [((1024 * bid.x + tid.x) floordiv 2048), (((tid.x floordiv 1024) + bid.x) mod 2), (tid.x mod 1024)]
      loop.store %58, %3 at [((1024 * bid.x + tid.x) floordiv 2048), (((tid.x floordiv 1024) + bid.x) mod 2), (tid.x mod 1024)]
    }
    func.return
  }
  func.func private @ranks_sort_argsort_part2_k0(%top: memref<?xi64> {nv.align = #fuser.int<16>}, %0: memref<?xf32> {nv.align = #fuser.int<16>}, %1: memref<?xi32> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<sort>, nv.launch = #fuser.bindings<[BIDx = 1, TIDx = 128]>} {
    %top_1 = loop.view %top strides [2, 1] : memref<?xi64>
    %2 = loop.view %0 strides [4, 2, 1] : memref<?xf32>
    %3 = loop.view %1 strides [4, 2, 1] : memref<?xi32>
    loop.if [(tid.x floordiv 2) + 64 * bid.x < 3] {
      %4 = loop.value (tid.x mod 2) : i32
      %5 = arith.constant 2 : i32
      %6 = arith.subi %4, %5 : i32
      %7 = arith.constant 0 : i32
      %8 = arith.maxsi %6, %7 : i32
      %9 = arith.constant 2 : i32
      %10 = arith.minsi %4, %9 : i32
      %11 = memref.alloca() : memref<1xi32, "local">
      %12 = memref.alloca() : memref<1xi32, "local">
      loop.store %8, %11 at [0]
      loop.store %10, %12 at [0]
      loop.for i.0 below 2 {
        %13 = loop.load %11 at [0] : i32
        %14 = loop.load %12 at [0] : i32
        %15 = arith.addi %13, %14 : i32
        %16 = arith.constant 2 : i32
        %17 = arith.divui %15, %16 : i32
        %18 = arith.constant 0 : i32
        %19 = arith.maxsi %17, %18 : i32
        %20 = arith.constant 1 : i32
        %21 = arith.minsi %19, %20 : i32
        loop.bind g.0 %21 below 2
        %22 = loop.load %2 at [(tid.x floordiv 2) + 64 * bid.x, 0, g.0] : f32
        %23 = loop.load %3 at [(tid.x floordiv 2) + 64 * bid.x, 0, g.0] : i32
        %24 = arith.subi %4, %17 : i32
        %25 = arith.constant 1 : i32
        %26 = arith.subi %24, %25 : i32
        %27 = arith.constant 0 : i32
        %28 = arith.maxsi %26, %27 : i32
        %29 = arith.constant 1 : i32
        %30 = arith.minsi %28, %29 : i32
        loop.bind g.1 %30 below 2
        %31 = loop.load %2 at [(tid.x floordiv 2) + 64 * bid.x, 1, g.1] : f32
        %32 = loop.load %3 at [(tid.x floordiv 2) + 64 * bid.x, 1, g.1] : i32
        %33 = arith.cmpi slt, %13, %14 : i32
        %34 = arith.cmpi slt, %23, %32 : i32
        %35 = arith.cmpf olt, %22, %31 : f32
        %36 = arith.cmpf oeq, %22, %22 : f32
        %37 = arith.cmpf une, %31, %31 : f32
        %38 = arith.andi %36, %37 : i1
        %39 = arith.ori %35, %38 : i1
        %40 = arith.constant true
        %41 = arith.xori %39, %40 : i1
        %42 = arith.cmpf olt, %31, %22 : f32
        %43 = arith.cmpf oeq, %31, %31 : f32
        %44 = arith.cmpf une, %22, %22 : f32
        %45 = arith.andi %43, %44 : i1
        %46 = arith.ori %42, %45 : i1
        %47 = arith.select %34, %41, %46 : i1
        %48 = arith.andi %33, %47 : i1
        %49 = arith.constant 1 : i32
        %50 = arith.addi %17, %49 : i32
        %51 = arith.select %48, %50, %13 : i32
        loop.store %51, %11 at [0]
        %52 = arith.select %48, %14, %17 : i32
        loop.store %52, %12 at [0]
      }
      %53 = loop.load %11 at [0] : i32
      %54 = arith.subi %4, %53 : i32
      %55 = arith.constant 0 : i32
      %56 = arith.maxsi %53, %55 : i32
      %57 = arith.constant 1 : i32
      %58 = arith.minsi %56, %57 : i32
      loop.bind g.2 %58 below 2
      %59 = loop.load %2 at [(tid.x floordiv 2) + 64 * bid.x, 0, g.2] : f32
      %60 = loop.load %3 at [(tid.x floordiv 2) + 64 * bid.x, 0, g.2] : i32
      %61 = arith.constant 0 : i32
      %62 = arith.maxsi %54, %61 : i32
      %63 = arith.constant 1 : i32
      %64 = arith.minsi %62, %63 : i32
      loop.bind g.3 %64 below 2
      %65 = loop.load %2 at [(tid.x floordiv 2) + 64 * bid.x, 1, g.3] : f32
      %66 = loop.load %3 at [(tid.x floordiv 2) + 64 * bid.x, 1, g.3] : i32
      %67 = arith.constant 2 : i32
      %68 = arith.cmpi sge, %54, %67 : i32
      %69 = arith.cmpi slt, %60, %66 : i32
      %70 = arith.cmpf olt, %59, %65 : f32
      %71 = arith.cmpf oeq, %59, %59 : f32
      %72 = arith.cmpf une, %65, %65 : f32
      %73 = arith.andi %71, %72 : i1
      %74 = arith.ori %70, %73 : i1
      %75 = arith.constant true
      %76 = arith.xori %74, %75 : i1
      %77 = arith.cmpf olt, %65, %59 : f32
      %78 = arith.cmpf oeq, %65, %65 : f32
      %79 = arith.cmpf une, %59, %59 : f32
      %80 = arith.andi %78, %79 : i1
      %81 = arith.ori %77, %80 : i1
      %82 = arith.select %69, %76, %81 : i1
      %83 = arith.ori %68, %82 : i1
      %84 = arith.constant 2 : i32
      %85 = arith.cmpi slt, %53, %84 : i32
      %86 = arith.andi %85, %83 : i1
      %87 = arith.select %86, %59, %65 : f32
      %88 = arith.select %86, %60, %66 : i32
      loop.if [(tid.x floordiv 2) + 64 * bid.x < 3, (tid.x mod 2) < 2] {
        %89 = arith.extsi %88 : i32 to i64
        loop.store %89, %top_1 at [(tid.x floordiv 2) + 64 * bid.x, (tid.x mod 2)]
      }
    }
    func.return
  }
  func.func private @ranks_scatter_k0(%at: memref<?xi64> {nv.align = #fuser.int<16>}, %0: memref<?xi32> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<scatter>, nv.launch = #fuser.bindings<[BIDx = ((3 * N + 511) floordiv 512), TIDx = 128]>} {
    %at_1 = loop.view %at strides [4, 1] : memref<?xi64>
    %1 = loop.view %0 strides [N, 1] : memref<?xi32>
    loop.for i.0 below 4 kind Vectorize {
      loop.if [512 * bid.x + i.0 + 4 * tid.x < 3 * N] {
        %2 = arith.constant -1 : i32
        loop.store %2, %1 at [((512 * bid.x + i.0 + 4 * tid.x) floordiv N), ((512 * bid.x + i.0 + 4 * tid.x) mod N)]
      }
    }
    func.return
  }
  func.func private @ranks_scatter_part2_k0(%at: memref<?xi64> {nv.align = #fuser.int<16>}, %0: memref<?xi32> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<scatter>, nv.launch = #fuser.bindings<[BIDx = 1, TIDx = 128]>} {
    %at_1 = loop.view %at strides [4, 1] : memref<?xi64>
    %1 = loop.view %0 strides [N, 1] : memref<?xi32>
    loop.if [128 * bid.x + tid.x < 12] {
      %2 = loop.value (tid.x mod 4) : i64
      %3 = arith.trunci %2 : i64 to i32
      %4 = loop.load %at_1 at [(tid.x floordiv 4) + 32 * bid.x, (tid.x mod 4)] : i64
      loop.bind g.0 %4 below N
      %5 = loop.value (tid.x floordiv 4) * N + 32 * N * bid.x + g.0 : i64
      nv.atomic_max %3, %0, %5
    }
    func.return
  }
  func.func private @ranks_pointwise_ge_where_k0(%0: memref<?xi32> {nv.align = #fuser.int<16>}, %x: memref<?xbf16> {nv.align = #fuser.int<16>}, %marked: memref<?xbf16> {nv.align = #fuser.int<16>}) attributes {fuser.scheduler = #fuser.word<pointwise>, nv.launch = #fuser.bindings<[BIDx = ((3 * N + 1023) floordiv 1024), TIDx = 256]>} {
    %1 = loop.view %0 strides [N, 1] : memref<?xi32>
    %x_1 = loop.view %x strides [N, 1] : memref<?xbf16>
    %marked_1 = loop.view %marked strides [N, 1] : memref<?xbf16>
    loop.for i.0 below 4 kind Vectorize {
      loop.if [bid.x < ((3 * N + 1023) floordiv 1024), tid.x < 256, 1024 * bid.x + i.0 + 4 * tid.x < 3 * N] {
        %2 = loop.load %1 at [((1024 * bid.x + i.0 + 4 * tid.x) floordiv N), ((1024 * bid.x + i.0 + 4 * tid.x) mod N)] : i32
        %3 = arith.constant 0 : i32
        %4 = arith.cmpi sge, %2, %3 : i32
        %5 = arith.constant 1.000000e+00 : bf16
        %6 = loop.load %x_1 at [((1024 * bid.x + i.0 + 4 * tid.x) floordiv N), ((1024 * bid.x + i.0 + 4 * tid.x) mod N)] : bf16
        %7 = arith.select %4, %5, %6 : bf16
        loop.store %7, %marked_1 at [((1024 * bid.x + i.0 + 4 * tid.x) floordiv N), ((1024 * bid.x + i.0 + 4 * tid.x) mod N)]
      }
    }
    func.return
  }
}
