builtin.module {
  func.func @blur(%x: !fuser.tv<[8, 16], f32>, %w: !fuser.tv<[8, 1, 3], f32>) -> !fuser.tv<[8, 32], f32> {
    %taps = fuser.unfold %x axes [1] length [32] taps [3] stride [1] offset [-2] dilation [1] divisor [2] : !fuser.tv<[8, 32, 3], f32>
    %y = fuser.reduce_taps add %taps, %w axes [2] : !fuser.tv<[8, 32], f32> domain<tile, lane = split(d1, 4), loop [BIDx: d0, TIDx: tile, Jam: lane]>
    func.return %y : !fuser.tv<[8, 32], f32>
  }
}
