// RUN: fuser-opt %s -t cuda | filecheck %s

// Integers wrap through their unsigned type. Indices are proved not to overflow, and need no cast.
// The kernel's arguments have the same names here as in the CUDA.
func.func @f() {
  func.return
}
"gpu.module"() <{sym_name = "kernels"}> ({
  "gpu.func"() <{function_type = (i32, i32, ui64, ui64, i64, i64, i1, index, index) -> (), kernel}> ({
  ^entry(%s0: i32, %s1: i32, %s2: ui64, %s3: ui64, %s4: i64, %s5: i64, %s6: i1, %n0: index, %n1: index):
    %0 = arith.addi %s0, %s1 : i32
    // CHECK: int {{v[0-9]+}} = unsigned(s0) + s1;
    %1 = arith.subi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = unsigned(s0) - s1;
    %2 = arith.muli %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = unsigned(s0) * s1;
    %3 = arith.divsi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 / s1;
    %4 = arith.remsi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 % s1;
    %5 = arith.divui %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = unsigned(s0) / unsigned(s1);
    %6 = arith.remui %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = unsigned(s0) % unsigned(s1);
    %7 = arith.floordivsi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = floor_div(s0, s1);
    %8 = arith.minsi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 < s1 ? s0 : s1;
    %9 = arith.maxsi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 > s1 ? s0 : s1;
    %10 = arith.shli %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = unsigned(s0) << s1;
    %11 = arith.shrsi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 >> s1;
    %12 = arith.shrui %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = unsigned(s0) >> s1;
    %13 = arith.andi %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 & s1;
    %14 = arith.ori %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 | s1;
    %15 = arith.xori %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s0 ^ s1;
    %16 = math.absi %s0 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = int(s0 < 0 ? -unsigned(s0) : s0);
    %17 = arith.addi %s4, %s5 : i64
    // CHECK-NEXT: long long {{v[0-9]+}} = (unsigned long long)(s4) + s5;
    %18 = arith.minui %s2, %s3 : ui64
    // CHECK-NEXT: unsigned long long {{v[0-9]+}} = s2 < s3 ? s2 : s3;
    %19 = arith.maxui %s2, %s3 : ui64
    // CHECK-NEXT: unsigned long long {{v[0-9]+}} = s2 > s3 ? s2 : s3;
    %20 = arith.addi %n0, %n1 : index
    // CHECK-NEXT: int {{v[0-9]+}} = n0 + n1;
    %21 = arith.subi %n0, %n1 : index
    // CHECK-NEXT: int {{v[0-9]+}} = n0 - n1;
    %22 = arith.muli %n0, %n1 : index
    // CHECK-NEXT: int {{v[0-9]+}} = n0 * n1;
    %23 = arith.select %s6, %s0, %s1 : i32
    // CHECK-NEXT: int {{v[0-9]+}} = s6 ? s0 : s1;
    %24 = arith.cmpi eq, %s0, %s1 : i32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 == s1;
    %25 = arith.cmpi ne, %s0, %s1 : i32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 != s1;
    %26 = arith.cmpi slt, %s0, %s1 : i32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 < s1;
    %27 = arith.cmpi sle, %s0, %s1 : i32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 <= s1;
    %28 = arith.cmpi sgt, %s0, %s1 : i32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 > s1;
    %29 = arith.cmpi sge, %s0, %s1 : i32
    // CHECK-NEXT: bool {{v[0-9]+}} = s0 >= s1;
    "gpu.return"() : () -> ()
  }) {sym_name = "integer_spellings", nv.launch = #fuser.bindings<[TIDx = 32]>, nv.sizes = #fuser.words<[N, M]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<0>} : () -> ()
}) : () -> ()
