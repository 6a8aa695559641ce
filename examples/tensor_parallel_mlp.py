"""A transformer's MLP over several devices: a column-parallel linear, GELU, a row-parallel linear.

    torchrun --nproc-per-node 2 examples/tensor_parallel_mlp.py [--sequence-parallel]

Only the inputs and the output are annotated. The compiler finds the one allreduce, and adds the
second bias once, after it. With the tokens sharded outside the MLP, it finds an allgather before
and a reduce-scatter after instead.
"""

import argparse

from fuser_mlir import DataType, FusionDefinition, ParallelType, TensorView, multidevice


def shard(tensor: TensorView, mesh: multidevice.DeviceMesh, axis: int | None) -> None:
    """Spreads an axis over the mesh or, given none, replicates the tensor."""
    tensor.set_device_mesh(mesh)
    if axis is not None:
        tensor.outer_split(axis, mesh.size)
        tensor.axis(axis).parallelize(ParallelType.mesh_x)


def define_mlp(
    devices: int, hidden: int, dtype: DataType, sequence_parallel: bool
) -> tuple[FusionDefinition, list[TensorView]]:
    """The definition, in global shapes, and its inputs."""
    shapes = [[-1, hidden], [4 * hidden, hidden], [4 * hidden], [hidden, 4 * hidden], [hidden]]
    with FusionDefinition() as fd:
        inputs = [fd.define_tensor(shape, contiguity=True, dtype=dtype) for shape in shapes]
        x, up, up_bias, down, down_bias = inputs
        wide = fd.ops.cast(fd.ops.linear(x, up, up_bias), DataType.Float)
        gate = fd.ops.add(fd.ops.erf(fd.ops.mul(wide, 0.5**0.5)), 1.0)
        active = fd.ops.cast(fd.ops.mul(fd.ops.mul(wide, 0.5), gate), dtype)
        y = fd.ops.linear(active, down, down_bias)
        fd.add_output(y)

        mesh = multidevice.DeviceMesh(range(devices))
        tokens = 0 if sequence_parallel else None
        for tensor, axis in zip([*inputs, y], [tokens, 0, 0, 1, None, tokens], strict=True):
            shard(tensor, mesh, axis)
    return fd, inputs


def run(sequence_parallel: bool, tokens: int = 16, hidden: int = 32) -> float:
    """The largest difference, on this rank, from torch's result on one device."""
    import torch
    from torch.nn.functional import gelu, linear

    communicator = multidevice.Communicator.instance()
    devices, rank = communicator.size(), communicator.rank()
    fd, inputs = define_mlp(devices, hidden, DataType.Float, sequence_parallel)

    torch.manual_seed(0)  # every rank makes the same whole tensors, and keeps its part
    shapes = [
        (tokens, hidden),
        (4 * hidden, hidden),
        (4 * hidden,),
        (hidden, 4 * hidden),
        (hidden,),
    ]
    whole = [torch.randn(shape) / shape[-1] ** 0.5 for shape in shapes]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pairs = zip(whole, inputs, strict=True)
    (y,) = fd.execute([multidevice.shard_tensor(t, tv).to(device) for t, tv in pairs])

    expected = linear(gelu(linear(*whole[:3])), *whole[3:])
    expected = expected.chunk(devices)[rank] if sequence_parallel else expected
    torch.testing.assert_close(y.cpu(), expected)
    return (y.cpu() - expected).abs().max().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A tensor-parallel MLP, checked against torch.")
    parser.add_argument("--sequence-parallel", action="store_true", help="shard the tokens too")
    error = run(parser.parse_args().sequence_parallel)
    print(f"rank {multidevice.Communicator.instance().rank()}: within {error:.1e} of one device")
