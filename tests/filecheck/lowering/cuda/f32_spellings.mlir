// RUN: fuser-opt %s -t cuda | filecheck %s

// Each op on f32 has its CUDA spelling.
// The kernel's arguments have the same names here as in the CUDA.
func.func @f() {
  func.return
}
"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (f32, f32, f32) -> (), kernel}> ({
  ^entry(%s0: f32, %s1: f32, %s2: f32):
    %0 = math.exp %s0 : f32
    // CHECK: float {{v[0-9]+}} = exp(s0);
    %1 = math.exp2 %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = exp2(s0);
    %2 = math.expm1 %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = expm1(s0);
    %3 = math.log %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = log(s0);
    %4 = math.log2 %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = log2(s0);
    %5 = math.log10 %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = log10(s0);
    %6 = math.log1p %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = log1p(s0);
    %7 = math.sqrt %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = sqrt(s0);
    %8 = math.rsqrt %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = rsqrt(s0);
    %9 = math.sin %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = sin_near(s0);
    %10 = math.cos %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = cos_near(s0);
    %11 = math.tan %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = tan_near(s0);
    %12 = math.asin %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = asin(s0);
    %13 = math.acos %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = acos(s0);
    %14 = math.atan %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = atan(s0);
    %15 = math.sinh %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = sinh(s0);
    %16 = math.cosh %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = cosh(s0);
    %17 = math.tanh %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = tanh(s0);
    %18 = math.asinh %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = asinh(s0);
    %19 = math.acosh %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = acosh(s0);
    %20 = math.atanh %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = atanh(s0);
    %21 = math.erf %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = erf(s0);
    %22 = math.ceil %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = ceil(s0);
    %23 = math.floor %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = floor(s0);
    %24 = math.trunc %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = trunc(s0);
    %25 = math.roundeven %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = rint(s0);
    %26 = math.absf %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = fabs(s0);
    %27 = math.atan2 %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = atan2(s0, s1);
    %28 = math.copysign %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = copysign(s0, s1);
    %29 = math.powf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = pow(s0, s1);
    %30 = math.fma %s0, %s1, %s2 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = fma(s0, s1, s2);
    %31 = arith.negf %s0 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = -(s0);
    %32 = arith.addf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = s0 + s1;
    %33 = arith.subf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = s0 - s1;
    %34 = arith.mulf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = s0 * s1;
    %35 = arith.divf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = s0 / s1;
    %36 = arith.maximumf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = maximum(s0, s1);
    %37 = arith.minimumf %s0, %s1 : f32
    // CHECK-NEXT: float {{v[0-9]+}} = minimum(s0, s1);
    %38 = arith.cmpf oeq, %s0, %s1 : f32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 == s1;
    %39 = arith.cmpf une, %s0, %s1 : f32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 != s1;
    %40 = arith.cmpf olt, %s0, %s1 : f32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 < s1;
    %41 = arith.cmpf ole, %s0, %s1 : f32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 <= s1;
    %42 = arith.cmpf ogt, %s0, %s1 : f32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 > s1;
    %43 = arith.cmpf oge, %s0, %s1 : f32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 >= s1;
    "gpu.return"() : () -> ()
  }) {sym_name = "f32_spellings", nv.launch = #fuser.bindings<[TIDx = 32]>, nv.sizes = #fuser.words<[]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<0>} : () -> ()
}) : () -> ()
