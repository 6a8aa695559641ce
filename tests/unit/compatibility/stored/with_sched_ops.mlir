builtin.module attributes {fuser.sizes = #fuser.bindings<[M = 64]>} {
  func.func @row_sum(%x: !fuser.tv<[M, 2048], f32>) -> !fuser.tv<[M, red 2048], f32> {
    %sum = fuser.reduce add %x : !fuser.tv<[M, red 2048], f32>
    %loaded = sched.cache_after %x
    sched.split %sum axis 1 by 4
    sched.split %sum axis 1 by 128
    %partial = sched.rfactor %sum axes [1, 3]
    sched.parallelize %partial axis 0 on BIDx
    sched.parallelize %partial axis 2 on TIDx
    sched.transform_like %partial
    sched.parallelize_like %partial
    sched.parallelize %loaded axis 3 on Vectorize
    sched.inline_most
    func.return %sum : !fuser.tv<[M, red 2048], f32>
  }
}
