// RUN: fuser-opt %s --split-input-file -p regroup-cats | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: fuser.cat %a, %b, %b, %a axis 0 : !fuser.tv<[10], f32>
// CHECK-NEXT: func.return
func.func @chain(%a: !fuser.tv<[2], f32>, %b: !fuser.tv<[3], f32>) -> !fuser.tv<[10], f32> {
  %first = fuser.cat %a, %b axis 0 : !fuser.tv<[5], f32>
  %second = fuser.cat %first, %b axis 0 : !fuser.tv<[8], f32>
  %y = fuser.cat %second, %a axis 0 : !fuser.tv<[10], f32>
  func.return %y : !fuser.tv<[10], f32>
}

// -----

// CHECK-LABEL: @other_axis
// CHECK-NEXT: %inner = fuser.cat %a, %a axis 1
// CHECK-NEXT: fuser.cat %inner, %b axis 0
func.func @other_axis(%a: !fuser.tv<[2, 2], f32>, %b: !fuser.tv<[3, 4], f32>) -> !fuser.tv<[5, 4], f32> {
  %inner = fuser.cat %a, %a axis 1 : !fuser.tv<[2, 4], f32>
  %y = fuser.cat %inner, %b axis 0 : !fuser.tv<[5, 4], f32>
  func.return %y : !fuser.tv<[5, 4], f32>
}

// -----

// CHECK-LABEL: @wide
// CHECK-NEXT: fuser.cat {{.*}} : !fuser.tv<[64], f32>
// CHECK-NEXT: %[[FIRST:.*]] = fuser.segment_set
// CHECK-NEXT: fuser.cat {{.*}} : !fuser.tv<[64], f32>
// CHECK-NEXT: %[[SECOND:.*]] = fuser.segment_set
// CHECK-NEXT: fuser.cat %[[FIRST]], %[[SECOND]], %x axis 0 : !fuser.tv<[130], f32>
func.func @wide(%x: !fuser.tv<[2], f32>) -> !fuser.tv<[130], f32> {
  %y = fuser.cat %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x,
      %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x axis 0 : !fuser.tv<[130], f32>
  func.return %y : !fuser.tv<[130], f32>
}
