"""The parts of an explanation. They are plain data, and hold no IR."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    """Those that are read or written, which for a slice or a lookup are not all that it holds."""


@dataclass(frozen=True)
class SourceLine:
    """The ops of a segment that come from one line. `file` is empty if no line is known."""

    file: str
    line: int
    text: str
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Kernel:
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: int
    registers: int
    local_bytes: int
    """Of each thread, for spilled registers and the stack."""
    shared_bytes: int
    seconds: float | None
    cuda: str


@dataclass(frozen=True)
class Segment:
    scheduler: str
    parameters: dict[str, int | bool]
    refusals: dict[str, str]
    """The reason of each scheduler that was asked before it."""
    summary: tuple[str, ...]
    """Its distinct ops, the most telling first."""
    lines: tuple[SourceLine, ...]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    scratch_bytes: int
    """Of the partial results that it writes and reads back."""
    kernels: tuple[Kernel, ...]
    calls: tuple[str, ...]
    """The library functions or collectives that run in place of a kernel."""
    seconds: float | None

    @property
    def bytes_moved(self) -> int:
        return sum(tensor.bytes for tensor in self.reads + self.writes) + 2 * self.scratch_bytes


@dataclass(frozen=True)
class Boundary:
    """Why the segments with the numbers `first` and `second` are not one."""

    first: int
    second: int
    tensors: tuple[Tensor, ...]
    """What the second reads of the first."""
    cause: str
    reason: str
    refusals: dict[str, str]
    """If the cause is `schedulers`: why each would not take both sides together."""


@dataclass(frozen=True)
class Findings:
    name: str
    device: str
    sizes: dict[str, int]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    segments: tuple[Segment, ...]
    boundaries: tuple[Boundary, ...]
    floor_bytes: int
    """What must move however the fusion is divided: its inputs once, and its outputs once."""
    bandwidth: float | None
    """Of a large copy on the GPU, in bytes a second. It is `None` if nothing was timed."""

    @property
    def bytes_moved(self) -> int:
        return sum(segment.bytes_moved for segment in self.segments)

    @property
    def seconds(self) -> float | None:
        return sum(each.seconds or 0.0 for each in self.segments) if self.bandwidth else None

    @property
    def floor_share(self) -> float | None:
        """The time that `floor_bytes` take at `bandwidth`, over the time measured."""
        if not (self.bandwidth and self.seconds):
            return None
        return self.floor_bytes / self.bandwidth / self.seconds
