// Two devices each hold half of a matrix's columns, and both end up with all of them.
//   fuser-opt examples/sharded/gather_columns.mlir --pass 'fuser-pipeline{rank=1}'
!matrix = !fuser.tv<[4, 6], f32>
#by_columns = #fuser.domain<device, column = outer_split(d1, 2), loop [d0, DIDx: device, column], mesh [0, 1]>

func.func @gather_columns(%x: !matrix {fuser.domain = #by_columns}) -> !matrix {
  %y = fuser.copy %x : !matrix domain<mesh [0, 1]>
  func.return %y : !matrix
}
