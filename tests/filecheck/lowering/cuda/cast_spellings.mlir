// RUN: fuser-opt %s -t cuda | filecheck %s

// Each conversion has its CUDA spelling. NaN becomes the integer 0.
// The kernel's arguments have the same names here as in the CUDA.
func.func @f() {
  func.return
}
"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (f32, f64, bf16, i32, i64, i1, complex<f32>, index) -> (), kernel}> ({
  ^entry(%s0: f32, %s1: f64, %s2: bf16, %s3: i32, %s4: i64, %s5: i1, %s6: complex<f32>, %n0: index):
    %0 = arith.extf %s0 : f32 to f64
    // CHECK: double {{v[0-9]+}} = double(s0);
    %1 = arith.extf %s2 : bf16 to f32
    // CHECK-NEXT: float {{v[0-9]+}} = widen(s2);
    %2 = arith.truncf %s1 : f64 to f32
    // CHECK-NEXT: float {{v[0-9]+}} = float(s1);
    %3 = arith.truncf %s0 : f32 to f8E4M3FN
    // CHECK-NEXT: e4m3 {{v[0-9]+}} = to_e4m3(s0);
    %4 = arith.truncf %s0 : f32 to f8E5M2
    // CHECK-NEXT: e5m2 {{v[0-9]+}} = to_e5m2(s0);
    %nibble = arith.truncf %s0 : f32 to f4E2M1FN
    // CHECK-NEXT: e2m1 {{v[0-9]+}} = to_e2m1(s0);
    %exponent = arith.truncf %s0 : f32 to f8E8M0FNU
    // CHECK-NEXT: e8m0 {{v[0-9]+}} = to_e8m0(s0);
    %5 = arith.truncf %s0 : f32 to f16
    // CHECK-NEXT: f16 {{v[0-9]+}} = to_f16(s0);
    %6 = arith.truncf %s0 : f32 to bf16
    // CHECK-NEXT: bf16 {{v[0-9]+}} = to_bf16(s0);
    %7 = arith.extsi %s3 : i32 to i64
    // CHECK-NEXT: long long {{v[0-9]+}} = (long long)(s3);
    %8 = arith.extui %s5 : i1 to i32
    // CHECK-NEXT: int {{v[0-9]+}} = int(s5);
    %9 = arith.trunci %s4 : i64 to i32
    // CHECK-NEXT: int {{v[0-9]+}} = int(s4);
    %10 = arith.sitofp %s3 : i32 to f32
    // CHECK-NEXT: float {{v[0-9]+}} = float(s3);
    %11 = arith.uitofp %s5 : i1 to f32
    // CHECK-NEXT: float {{v[0-9]+}} = float(s5);
    %12 = "arith.bitcast"(%s4) : (i64) -> ui64
    // CHECK-NEXT: unsigned long long {{v[0-9]+}} = bit_cast<unsigned long long>(s4);
    %13 = arith.index_cast %n0 : index to i64
    // CHECK-NEXT: long long {{v[0-9]+}} = (long long)(n0);
    %14 = arith.fptosi %s0 : f32 to i32
    // CHECK-NEXT: int {{v[0-9]+}} = to_int(s0);
    %byte = "arith.trunci"(%14) : (i32) -> i8
    // CHECK-NEXT: signed char {{v[0-9]+}} = (signed char)({{v[0-9]+}});
    %ubyte = "arith.trunci"(%14) : (i32) -> ui8
    // CHECK-NEXT: unsigned char {{v[0-9]+}} = (unsigned char)({{v[0-9]+}});
    %short = "arith.trunci"(%14) : (i32) -> i16
    // CHECK-NEXT: short {{v[0-9]+}} = short({{v[0-9]+}});
    %ushort = "arith.trunci"(%14) : (i32) -> ui16
    // CHECK-NEXT: unsigned short {{v[0-9]+}} = (unsigned short)({{v[0-9]+}});
    %15 = arith.fptosi %s0 : f32 to i64
    // CHECK-NEXT: long long {{v[0-9]+}} = s0 != s0 ? 0 : __double2ll_rz(s0);
    %16 = "arith.fptoui"(%s0) : (f32) -> ui64
    // CHECK-NEXT: unsigned long long {{v[0-9]+}} = s0 != s0 ? 0 : __double2ull_rz(s0);
    %17 = complex.create %s0, %s0 : complex<f32>
    // CHECK-NEXT: Complex<float> {{v[0-9]+}} = {s0, s0};
    %18 = complex.create %s1, %s1 : complex<f64>
    // CHECK-NEXT: Complex<double> {{v[0-9]+}} = {s1, s1};
    %19 = complex.re %s6 : complex<f32>
    // CHECK-NEXT: float {{v[0-9]+}} = s6.re;
    %20 = complex.im %s6 : complex<f32>
    // CHECK-NEXT: float {{v[0-9]+}} = s6.im;
    "gpu.return"() : () -> ()
  }) {sym_name = "cast_spellings", nv.launch = #fuser.bindings<[TIDx = 32]>, nv.sizes = #fuser.words<[N]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<0>} : () -> ()
}) : () -> ()
