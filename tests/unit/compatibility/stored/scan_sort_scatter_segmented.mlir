builtin.module attributes {fuser.sizes = #fuser.bindings<[N = 1500]>, fuser.guards = #fuser.conditions<[N >= 1, N >= 2]>} {
  func.func @ranks(%x: !fuser.tv<[3, N], bf16>, %at: !fuser.tv<[3, 4], i64>) -> (!fuser.tv<[3, N], bf16>, !fuser.tv<[3, 2], i64>, !fuser.tv<[3, N], bf16>) {
    %sums = host.call @ranks_segment0 %x : !fuser.tv<[3, N], bf16>
    %top = host.call @ranks_segment1 %sums : !fuser.tv<[3, 2], i64>
    %0 = host.call @ranks_segment2 %at : !fuser.tv<[3, N], i32>
    %marked = host.call @ranks_segment3 %0, %x : !fuser.tv<[3, N], bf16>
    func.return %sums, %top, %marked : !fuser.tv<[3, N], bf16>, !fuser.tv<[3, 2], i64>, !fuser.tv<[3, N], bf16>
  }
  func.func private @ranks_segment0(%x: !fuser.tv<[3, N], bf16>) -> !fuser.tv<[3, N], bf16> {
    %sums = fuser.scan add %x axis 1 : !fuser.tv<[3, N], bf16>
    func.return %sums : !fuser.tv<[3, N], bf16>
  }
  func.func private @ranks_segment1(%sums: !fuser.tv<[3, N], bf16>) -> !fuser.tv<[3, 2], i64> {
    %top = fuser.argsort %sums axis 1 descending : !fuser.tv<[3, 2], i64>
    func.return %top : !fuser.tv<[3, 2], i64>
  }
  func.func private @ranks_segment2(%at: !fuser.tv<[3, 4], i64>) -> !fuser.tv<[3, N], i32> {
    %0 = fuser.constant -1 : !fuser.tv<[], i32>
    %1 = fuser.full %0 : !fuser.tv<[3, N], i32>
    %2 = fuser.iota : !fuser.tv<[4], i64>
    %3 = fuser.cast %2 : !fuser.tv<[4], i32>
    %4 = fuser.broadcast %3 axes [0] : !fuser.tv<[1, 4], i32>
    %5 = fuser.expand %4 : !fuser.tv<[expand 3, 4], i32>
    %6 = fuser.scatter %1, %at, %5 axis 1 combiner max : !fuser.tv<[3, N], i32>
    func.return %6 : !fuser.tv<[3, N], i32>
  }
  func.func private @ranks_segment3(%0: !fuser.tv<[3, N], i32>, %x: !fuser.tv<[3, N], bf16>) -> !fuser.tv<[3, N], bf16> {
    %one = fuser.constant 1.0 : !fuser.tv<[], bf16>
    %1 = fuser.constant 0 : !fuser.tv<[], i32>
    %2 = fuser.ge %0, %1 : !fuser.tv<[3, N], i1>
    %marked = fuser.where %2, %one, %x : !fuser.tv<[3, N], bf16>
    func.return %marked : !fuser.tv<[3, N], bf16>
  }
}
