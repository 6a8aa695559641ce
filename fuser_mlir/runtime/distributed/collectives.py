"""Runs collectives on torch.distributed.

Buffers are flat. Copies move as bytes, so every element type works. With NCCL all of this is
ordered on the current stream; gloo works on host memory, so CUDA buffers pass through it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuser_mlir.domain.devices.communication import Collective, Communication, Team
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.distributed.job import Job

Buffer = Any
"""A buffer is a flat torch tensor, or `None` if this device is not on that side."""

_OPERATORS = {"add": "SUM", "mul": "PRODUCT", "max": "MAX", "min": "MIN"}
_ON_BOOLS = {"add": "max", "max": "max", "mul": "min", "min": "min"}


def prepare_collective(
    communication: Communication, dtype: DType, on_gpu: bool
) -> Callable[[Buffer, Buffer], None]:
    """Returns a function that runs the collective on this device's source and destination."""
    job = Job.current()
    backend = job.backend_for(on_gpu)
    groups = [(team, job.group(team.members, backend)) for team in communication.teams()]
    calls = [
        _TeamCall(job, team, group, communication, dtype)
        for team, group in groups
        if job.rank in team.members
    ]

    def run(source: Buffer, destination: Buffer) -> None:
        try:
            for call in calls:
                call.run(source, destination)
        except RuntimeError as error:
            raise FuserError(
                f"the {communication.kind.value} on rank {job.rank} failed, as it does when "
                f"another rank has failed, has ended or does not arrive in time: {error}"
            ) from error

    def run_on_host(source: Buffer, destination: Buffer) -> None:
        staged = job.torch.empty_like(destination, device="cpu")
        run(None if source is None else source.cpu(), staged)
        destination.copy_(staged)

    return run_on_host if on_gpu and backend == "gloo" else run


class _TeamCall:
    """Runs this device's part in one team.

    A process group has its members in rising order, but a mesh need not.
    """

    def __init__(
        self, job: Job, team: Team, group: Any, communication: Communication, dtype: DType
    ) -> None:
        self.torch, self.dist, self.rank = job.torch, job.dist, job.rank
        self.team, self.members, self.group = team, team.members, group
        self.sends, self.receives = job.rank in team.senders, job.rank in team.receivers
        self.combiner, self.dtype = communication.combiner, dtype
        self.method = {
            Collective.ALLGATHER: self.allgather,
            Collective.ALLREDUCE: self.allreduce,
            Collective.ALL_TO_ALL: self.all_to_all,
            Collective.BROADCAST: self.broadcast,
            Collective.GATHER: self.gather,
            Collective.REDUCE: self.reduce,
            Collective.REDUCE_SCATTER: self.reduce_scatter,
            Collective.SCATTER: self.scatter,
            Collective.SEND_RECV: self.send_recv,
        }[communication.kind]
        if self.combiner and dtype in (DType.I16, DType.U16):
            raise FuserError(f"devices cannot reduce {dtype} among them: cast it to i32 first")
        if self.combiner and dtype is DType.BOOL:
            self.combiner = _ON_BOOLS[self.combiner]
        self.operator = self.combiner and getattr(self.dist.ReduceOp, _OPERATORS[self.combiner])

    def run(self, source: Buffer, destination: Buffer) -> None:
        """Runs the collective. Both buffers are tensors of bytes."""
        source, destination = source if self.sends else None, destination if self.receives else None
        if self.combiner is None:
            self.method(source, destination)
            return
        source, destination = self.typed(source), self.typed(destination)
        if self.combiner in ("max", "min") and (self.dtype.is_float or self.dtype is DType.U64):
            self.method(None if source is None else self.to_keys(source), destination)
            if destination is not None:
                destination.copy_(self.flipped(destination))
        else:
            self.method(source, destination)

    def typed(self, buffer: Buffer) -> Buffer:
        """Views a buffer as a type that gloo and NCCL both reduce.

        Values that are compared become integers.
        """
        if buffer is None or self.dtype in (DType.BOOL, DType.U8):
            return buffer
        as_integers = self.combiner in ("max", "min") or self.dtype is DType.U64
        name = f"int{8 * self.dtype.itemsize}" if as_integers else self.dtype.real.numpy.name
        return buffer.view(getattr(self.torch, name))

    def flipped(self, bits: Buffer) -> Buffer:
        """Converts both ways between a value's bits and a signed integer with its order."""
        limits = self.torch.iinfo(bits.dtype)
        if not self.dtype.is_float:
            return bits ^ limits.min
        return bits ^ ((bits >> (limits.bits - 1)) & limits.max)

    def to_keys(self, bits: Buffer) -> Buffer:
        """Converts values to integer keys, as the backends' max and min drop NaN.

        The key of a NaN wins, and converts back to NaN.
        """
        keys, limits = self.flipped(bits), self.torch.iinfo(bits.dtype)
        if self.dtype.is_float:
            is_nan = bits.view(getattr(self.torch, self.dtype.numpy.name)).isnan()
            keys.masked_fill_(is_nan, limits.max if self.combiner == "max" else limits.min)
        return keys

    def blocks(self, whole: Buffer, owners: Sequence[int]) -> list[Buffer]:
        """Returns the block of each member of the group. One that has none gets a spare."""
        blocks = dict(zip(owners, whole.view(len(owners), -1), strict=True))
        spare = blocks[owners[0]]
        return [blocks[m] if m in blocks else self.torch.empty_like(spare) for m in self.members]

    def in_group_order(self, whole: Buffer) -> Buffer:
        is_sorted = self.team.senders == self.members
        return whole if is_sorted else self.torch.cat(self.blocks(whole, self.team.senders))

    def allgather(self, source: Buffer, destination: Buffer) -> None:
        if self.team.senders != self.members:
            self.dist.all_gather(self.blocks(destination, self.team.senders), source, self.group)
        else:
            self.renamed("all_gather_single", "all_gather_into_tensor")(
                destination, source, group=self.group
            )

    def allreduce(self, source: Buffer, destination: Buffer) -> None:
        self.dist.all_reduce(destination.copy_(source), self.operator, self.group)

    def all_to_all(self, source: Buffer, destination: Buffer) -> None:
        is_sorted = self.team.senders == self.members
        received = destination if is_sorted else self.torch.empty_like(destination)
        self.dist.all_to_all_single(received, self.in_group_order(source), group=self.group)
        if not is_sorted:
            arrived = received.view(len(self.members), -1)
            for block, data in zip(
                self.blocks(destination, self.team.senders), arrived, strict=True
            ):
                block.copy_(data)

    def broadcast(self, source: Buffer, destination: Buffer) -> None:
        if self.sends and self.receives:
            destination.copy_(source)
        buffer = destination if self.receives else source
        self.dist.broadcast(buffer, self.team.senders[0], self.group)

    def gather(self, source: Buffer, destination: Buffer) -> None:
        blocks = self.blocks(destination, self.team.senders) if self.receives else None
        if blocks and not self.sends:
            source = self.torch.zeros_like(blocks[0])
        self.dist.gather(source, blocks, self.team.receivers[0], self.group)

    def scatter(self, source: Buffer, destination: Buffer) -> None:
        blocks = self.blocks(source, self.team.receivers) if self.sends else None
        if blocks and not self.receives:
            destination = self.torch.empty_like(blocks[0])
        self.dist.scatter(destination, blocks, self.team.senders[0], self.group)

    def reduce(self, source: Buffer, destination: Buffer) -> None:
        """A root outside the source mesh gives the identity. Senders' buffers get overwritten."""
        if not self.receives:
            destination = source.clone()
        elif self.sends:
            destination.copy_(source)
        elif self.combiner in ("max", "min"):
            limits = self.torch.iinfo(destination.dtype)
            destination.fill_(limits.min if self.combiner == "max" else limits.max)
        else:
            destination.fill_(int(self.combiner == "mul"))
        self.dist.reduce(destination, self.team.receivers[0], self.operator, self.group)

    def reduce_scatter(self, source: Buffer, destination: Buffer) -> None:
        self.renamed("reduce_scatter_single", "reduce_scatter_tensor")(
            destination, self.in_group_order(source), self.operator, self.group
        )

    def send_recv(self, source: Buffer, destination: Buffer) -> None:
        """Runs an all-to-all in which each device has one partner, which may be itself."""
        senders, receivers = self.team
        target = dict(zip(senders, receivers, strict=True)).get(self.rank)
        origin = dict(zip(receivers, senders, strict=True)).get(self.rank)
        present = destination if source is None else source
        self.dist.all_to_all_single(
            present.new_empty(0) if destination is None else destination,
            present.new_empty(0) if source is None else source,
            [len(present) * (member == origin) for member in self.members],
            [len(present) * (member == target) for member in self.members],
            group=self.group,
        )

    def renamed(self, name: str, before_torch_2_13: str) -> Callable[..., Any]:
        return getattr(self.dist, name, None) or getattr(self.dist, before_torch_2_13)
