// RUN: fuser-opt %s -t cuda | filecheck %s

// In f64, the long math functions are called and not inlined.
// The kernel's arguments have the same names here as in the CUDA.
func.func @f() {
  func.return
}
"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (f64, f64, f64) -> (), kernel}> ({
  ^entry(%s0: f64, %s1: f64, %s2: f64):
    %0 = math.exp %s0 : f64
    // CHECK: double {{v[0-9]+}} = exp(s0);
    %1 = math.exp2 %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = exp2_call(s0);
    %2 = math.expm1 %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = expm1_call(s0);
    %3 = math.log %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = log_call(s0);
    %4 = math.log2 %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = log2_call(s0);
    %5 = math.log10 %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = log10_call(s0);
    %6 = math.log1p %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = log1p_call(s0);
    %7 = math.sqrt %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = sqrt(s0);
    %8 = math.rsqrt %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = rsqrt(s0);
    %9 = math.sin %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = sin_call(s0);
    %10 = math.cos %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = cos_call(s0);
    %11 = math.tan %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = tan_call(s0);
    %12 = math.asin %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = asin_call(s0);
    %13 = math.acos %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = acos_call(s0);
    %14 = math.atan %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = atan_call(s0);
    %15 = math.sinh %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = sinh_call(s0);
    %16 = math.cosh %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = cosh_call(s0);
    %17 = math.tanh %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = tanh_call(s0);
    %18 = math.asinh %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = asinh_call(s0);
    %19 = math.acosh %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = acosh_call(s0);
    %20 = math.atanh %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = atanh_call(s0);
    %21 = math.erf %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = erf(s0);
    %22 = math.ceil %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = ceil(s0);
    %23 = math.floor %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = floor(s0);
    %24 = math.trunc %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = trunc(s0);
    %25 = math.roundeven %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = rint(s0);
    %26 = math.absf %s0 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = fabs(s0);
    %27 = math.atan2 %s0, %s1 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = atan2_call(s0, s1);
    %28 = math.copysign %s0, %s1 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = copysign(s0, s1);
    %29 = math.powf %s0, %s1 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = pow_call(s0, s1);
    %30 = math.fma %s0, %s1, %s2 : f64
    // CHECK-NEXT: double {{v[0-9]+}} = fma(s0, s1, s2);
    "gpu.return"() : () -> ()
  }) {sym_name = "f64_spellings", nv.launch = #fuser.bindings<[TIDx = 32]>, nv.sizes = #fuser.words<[]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<0>} : () -> ()
}) : () -> ()
