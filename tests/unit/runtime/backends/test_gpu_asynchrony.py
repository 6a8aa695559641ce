"""Hazards of asynchronous execution: streams, threads, graphs, and memory that is reused."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fuser_mlir import FusionDefinition, ops
from tests.support.scheduler_fusions import define

pytestmark = pytest.mark.gpu

SLOW_CYCLES = 50_000_000


def several_launches():
    """It has intermediates between segments, and partial results between launches."""
    return define(lambda x: ops.sub(ops.segment_set(ops.add(x, x)), ops.sum(x, [0, 1], True)))


def meaning(x):
    return x + x - x.sum()


def whole(torch, shape=(1024, 2048)):
    """Sums of these are exact in any order."""
    return torch.randint(-2, 3, shape, device="cuda").float()


def test_back_to_back_grid_reductions_do_not_share_state(torch):
    fd, inputs = several_launches(), [whole(torch) for _ in range(8)]
    results = [fd.execute([x])[0] for x in inputs * 3]
    assert all(torch.equal(y, meaning(x)) for x, y in zip(inputs * 3, results, strict=True))


def test_inexact_reductions_give_the_same_bits_on_every_run(torch):
    fd = define(lambda x: [ops.sum(x), ops.sum(x, [0]), *ops.var_mean(x, [1])])
    x = torch.randn(3001, 1531, device="cuda")
    first = fd.execute([x])
    assert all(all(map(torch.equal, first, fd.execute([x]))) for _ in range(30))


def test_a_launch_waits_for_slow_work_on_its_own_stream(torch):
    fd, sources = several_launches(), [whole(torch), whole(torch)]
    inputs, results = [torch.zeros_like(source) for source in sources], []
    fd.execute(inputs[:1])
    torch.cuda.synchronize()
    for x, source in zip(inputs, sources, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLOW_CYCLES)
            results += fd.execute([x.copy_(source)])
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, map(meaning, sources)))


def test_memory_may_be_freed_and_reused_right_after_a_launch(torch):
    fd, source = several_launches(), whole(torch)
    fd.execute([source])
    torch.cuda._sleep(SLOW_CYCLES)
    (result,) = fd.execute([source.clone()])
    litter = [torch.full_like(source, 77) for _ in range(4)]
    assert torch.equal(result, meaning(source))
    assert all((each == 77).all() for each in litter)


def test_first_calls_from_several_new_threads(torch):
    fd, inputs = several_launches(), [whole(torch, (64 + i % 2, 512)) for i in range(4)]
    torch.cuda.synchronize()

    def work(x):
        return all(torch.equal(fd.execute([x])[0], meaning(x)) for _ in range(50))

    with ThreadPoolExecutor(len(inputs)) as pool:
        assert all(pool.map(work, inputs))


def test_graph_capture_and_replay(torch):
    fd, x, graph = several_launches(), whole(torch), torch.cuda.CUDAGraph()
    fd.execute([x])
    with torch.cuda.graph(graph):
        (result,) = fd.execute([x])
    for _ in range(3):
        x.copy_(whole(torch))
        graph.replay()
        assert torch.equal(result, meaning(x))


def test_a_graph_does_not_capture_a_draw(torch):
    with FusionDefinition() as fd:
        fd.add_output(ops.rand_like(fd.define_tensor([-1])))
    x = torch.ones(64, device="cuda")
    (first,) = fd.execute([x])
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.neg_()  # torch warns of an empty graph
        with pytest.raises(RuntimeError, match="cannot capture a draw"):
            fd.execute([x])
    assert not torch.equal(fd.execute([x])[0], first)


def test_inputs_on_a_device_that_is_not_the_current_one(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = whole(torch).to("cuda:1")
    assert torch.equal(several_launches().execute([x])[0], meaning(x))
    assert torch.cuda.current_device() == 0


def test_running_out_of_memory_leaves_the_process_usable(torch):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], True)
        fd.add_output(ops.add(ops.broadcast(x, [False, True]), x))
    huge, small = torch.ones(1 << 20, device="cuda"), torch.ones(8, device="cuda")
    for too_large in (huge, huge.cpu().numpy()):
        with pytest.raises(RuntimeError, match="(?i)out.of.memory"):
            fd.execute([too_large])
        assert fd.execute([small])[0].tolist() == [[2] * 8] * 8
