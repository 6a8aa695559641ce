builtin.module {
  func.func @gather_columns(%x: !fuser.tv<[4, 6], f32> {fuser.domain = #fuser.domain<device, column = outer_split(d1, 2), loop [d0, DIDx: device, column], mesh [0, 1]>}) -> !fuser.tv<[4, 6], f32> {
    %y = fuser.copy %x : !fuser.tv<[4, 6], f32> domain<mesh [0, 1]>
    func.return %y : !fuser.tv<[4, 6], f32>
  }
}
