"""The simulator refuses what a GPU would get wrong, and runs the same kernel once it is mended."""

import numpy as np
import pytest

from fuser_mlir import FuserError, FusionDefinition, ScheduleError
from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.lowering.gpu.gpu_kernel import gpu_kernels
from fuser_mlir.simulator import GlobalBuffer, SimulationError, simulate

GLOBAL, SHARED, LOCAL = "memref<?xf32>", 'memref<64xf32, "shared">', 'memref<1xf32, "local">'
KERNEL = """
"gpu.module"() <{{sym_name = "kernels"}}> ({{
  "gpu.func"() <{{function_type = (memref<?xf32>, memref<?xf32>) -> (), kernel}}> ({{
  ^entry(%x: memref<?xf32>, %y: memref<?xf32>):
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c32 = arith.constant 32 : index
    %tid = "gpu.thread_id"() <{{dimension = #gpu<dim x>}}> : () -> index
    %bid = "gpu.block_id"() <{{dimension = #gpu<dim x>}}> : () -> index
    %next = arith.addi %tid, %c1 : index
    %previous = arith.subi %tid, %c1 : index
    %partner = arith.xori %tid, %c1 : index
    %other_block = arith.xori %bid, %c1 : index
    %first_thread = arith.cmpi eq, %tid, %c0 : index
    %first_warp = arith.cmpi slt, %tid, %c32 : index
    %first_block = arith.cmpi eq, %bid, %c0 : index
    %shared = nv.shared offset 0 : memref<64xf32, "shared">
    %local = memref.alloca() : memref<1xf32, "local">
    %own = memref.load %x[%tid] : memref<?xf32>
    {body}
    "gpu.return"() : () -> ()
  }}) {{sym_name = "kernel", nv.launch = #fuser.bindings<[{launch}]>, nv.sizes = #fuser.words<[]>,
      nv.index_bits = #fuser.int<32>, nv.shared_bytes = #fuser.int<256>}} : () -> ()
}}) : () -> ()
"""
X = np.arange(1, 65, dtype=np.float32)
SWAPPED = X.reshape(-1, 2)[:, ::-1].ravel()
BLOCK, GRID, CLUSTER = "TIDx = 64", "BIDx = 2, TIDx = 1", "Cluster = 2, TIDx = 1"
BARRIER = '"gpu.barrier"() : () -> ()'
ARRIVE, WAIT = "nv.cluster_arrive", "nv.cluster_wait"
TYPES = {"x": GLOBAL, "y": GLOBAL, "shared": SHARED, "local": LOCAL}


def load(buffer, at):
    return f"%loaded = memref.load %{buffer}[%{at}] : {TYPES[buffer]}"


def store(value, buffer, at):
    return f"memref.store %{value}, %{buffer}[%{at}] : {TYPES[buffer]}"


def only_in(condition, statement):
    return f"scf.if %{condition} {{\n{statement}\n}}"


def run(statements, launch=BLOCK, address=0):
    """Returns `y`, which starts out unwritten."""
    module = parse_module(KERNEL.format(body="\n".join(statements), launch=launch))
    verify_module(module)
    (kernel,) = gpu_kernels(module)
    y = np.zeros_like(X)
    buffers = [GlobalBuffer(X, address, initialized=True), GlobalBuffer(y, 0, initialized=False)]
    simulate(kernel, tuple(extent.offset for extent in kernel.grid), buffers)
    return y


def refuses(message):
    return pytest.raises(SimulationError, match=f"in kernel kernel: .*{message}")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (load("x", "next"), "element 64 is out of bounds in argument 0"),
        (load("x", "previous"), "element -1 is out of bounds in argument 0"),
        (store("own", "y", "next"), "element 64 is out of bounds in argument 1"),
        (store("own", "shared", "next"), "out of bounds in shared memory"),
        (store("own", "local", "c1"), "out of bounds in a register buffer"),
        (f"%v = vector.load %x[%tid] : {GLOBAL}, vector<4xf32>", "element 66 is out of bounds"),
    ],
)
def test_out_of_bounds(statement, message):
    with refuses(message):
        run([statement])


def test_a_checked_index_names_its_site():
    with pytest.raises(FuserError, match="f.py:3:1: error: pick: the index 32 is out of range"):
        run(['%at = nv.checked_index %tid, %c32 site "pick" at "f.py":3:1 : index'])


def test_inactive_threads_may_hold_stray_indices():
    assert list(run([only_in("first_warp", store("own", "y", "next"))])[1:33]) == list(X[:32])


def test_misaligned_vectors():
    def copy(at, address):
        statements = [
            f"%v = vector.load %x[%{at}] : {GLOBAL}, vector<4xf32>",
            f"vector.store %v, %y[%c0] : {GLOBAL}, vector<4xf32>",
        ]
        return list(run(statements, "TIDx = 1", address)[:4])

    assert copy("c4", address=0) == [5, 6, 7, 8]
    assert copy("c1", address=12) == [2, 3, 4, 5]
    for at, address in (("c1", 0), ("c4", 8)):
        with refuses("a misaligned access of 16 bytes in argument 0"):
            copy(at, address)


@pytest.mark.parametrize(("buffer", "at"), [("y", "tid"), ("shared", "tid"), ("local", "c0")])
def test_reads_of_unwritten_memory(buffer, at):
    write, read = store("own", buffer, at), load(buffer, at)
    assert list(run([write, read, store("loaded", "y", "tid")])) == list(X)
    with refuses("that nothing has written"):
        run([only_in("first_warp", write), read])


@pytest.mark.parametrize("buffer", ["shared", "y"])
@pytest.mark.parametrize(
    ("missing", "pair"), [(1, "a write and a read"), (3, "a read and a write"), (5, "two writes")]
)
def test_races_in_a_block(buffer, missing, pair):
    statements = [
        store("own", buffer, "tid"),
        BARRIER,
        load(buffer, "partner"),
        BARRIER,
        store("loaded", buffer, "tid"),
        BARRIER,
        store("own", buffer, "partner"),
    ]
    assert list(run([*statements, BARRIER, store("loaded", "y", "tid")])) == list(SWAPPED)
    with refuses(f"a race in .*: no barrier lies between {pair}"):
        run(statements[:missing] + statements[missing + 1 :])


def test_many_threads_writing_one_element_race():
    assert run([only_in("first_thread", store("own", "y", "c0"))])[0] == 1
    with refuses("two writes"):
        run([store("own", "y", "c0")])


def test_a_block_barrier_does_not_order_blocks():
    def exchange(barrier):
        read = [load("y", "other_block"), only_in("first_block", store("loaded", "y", "c4"))]
        return run([store("own", "y", "bid"), barrier, *read], GRID)

    assert exchange("nv.grid_barrier")[4] == 1
    with refuses("a race in argument 1"):
        exchange(BARRIER)


def test_distributed_shared_memory():
    started = [f"{ARRIVE} relaxed", WAIT]
    send = [load("x", "bid"), "nv.remote_store %loaded, %shared, %c0, %other_block"]
    receive = [f"%got = memref.load %shared[%c0] : {SHARED}", store("got", "y", "bid")]
    assert list(run([*started, *send, ARRIVE, WAIT, *receive], CLUSTER)[:2]) == [2, 1]
    with refuses("may not have started"):
        run([*send, ARRIVE, WAIT, *receive], CLUSTER)
    for too_weak in ([BARRIER], started):
        with refuses("a race in shared memory"):
            run([*started, *send, *too_weak, *receive], CLUSTER)
    with refuses("outside the cluster"):
        run([*started, "nv.remote_store %own, %shared, %c0, %c4"], CLUSTER)


@pytest.mark.parametrize(
    ("statements", "launch", "message"),
    [
        ([only_in("first_warp", BARRIER)], BLOCK, "only some threads reach a block barrier"),
        ([only_in("first_block", "nv.grid_barrier")], GRID, "only some threads reach a grid"),
        ([only_in("first_block", ARRIVE)], CLUSTER, "only some threads reach a cluster"),
        ([WAIT], CLUSTER, "has no arrival"),
        ([ARRIVE, ARRIVE], CLUSTER, "a second arrival"),
    ],
)
def test_barriers_that_would_hang(statements, launch, message):
    with refuses(message):
        run(statements, launch)


def test_whole_blocks_may_skip_a_barrier():
    assert list(run([only_in("first_block", BARRIER), store("own", "y", "bid")], GRID)[:2]) == [
        1,
        1,
    ]


def test_shuffles_need_whole_warps():
    shuffle = f"%v = nv.shuffle %own keep 31 flip 1 : f32\n{store('v', 'y', 'tid')}"
    assert list(run([only_in("first_warp", shuffle)])[:32]) == list(SWAPPED[:32])
    with refuses("only some threads reach a shuffle"):
        run([only_in("first_thread", shuffle)])
    with refuses("not made of whole warps"):
        run([shuffle], "TIDx = 48")


@pytest.mark.parametrize(
    ("binding", "legal", "illegal", "message"),
    [
        ("TIDx", 128, 129, "a block would have 129 threads"),
        ("TIDz", 64, 65, "TIDz is limited to 64"),
        ("Cluster", 2, 3, "a cluster has at most 2"),
        ("BIDy", 2, 65536, "BIDy would have 65536 blocks"),
        ("BIDx", 2, 1000, "a barrier across its 1000 blocks"),
    ],
)
def test_illegal_launches(binding, legal, illegal, message):
    fd = FusionDefinition.from_mlir(f"""
        func.func @f(%x: !fuser.tv<[N], f32>) -> !fuser.tv<[red N], f32> {{
          %y = fuser.reduce add %x : !fuser.tv<[red N], f32> domain<loop [{binding}: d0]>
          func.return %y : !fuser.tv<[red N], f32>
        }}""")
    with pytest.raises(ScheduleError, match=message):
        fd.execute([np.ones(illegal, np.float32)], device="simulator:tiny")
    assert fd.execute([np.ones(legal, np.float32)], device="simulator:tiny") == [legal]
