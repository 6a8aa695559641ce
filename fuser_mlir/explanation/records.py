"""Defines the parts of an explanation. They are plain data, and hold no IR."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tensor:
    """Describes a tensor that a fusion or a segment reads or writes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    """These are the bytes read or written. A slice or a lookup reads only some."""


@dataclass(frozen=True)
class SourceLine:
    """Lists the ops of a segment that come from one line. `file` is empty if no line is known."""

    file: str
    line: int
    text: str
    ops: tuple[str, ...]


@dataclass(frozen=True)
class KernelReport:
    """Describes one kernel: its launch, its resources, its measured time and its source."""

    name: str
    """Profilers show this name: the fusion's, the scheduler's, and up to three telling ops.

    A fusion has the name of its `func.func` or `jit` function, of which up to 48 ASCII letters and
    digits are kept. A plain `FusionDefinition` has none. A segment's second launch ends in
    `_part2`. Equal kernels under one name have equal source, and are compiled once.
    """
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: int
    batch: int
    """This many independent launches, with this one, run as one.

    Each member of a batch is still timed by itself, here and in the profiler.
    """
    registers: int
    local_bytes: int
    """Each thread has this much local memory, for spilled registers and the stack."""
    shared_bytes: int
    seconds: float | None
    cuda: str


@dataclass(frozen=True)
class Rival:
    """This is a proposal that lost."""

    scheduler: str
    parameters: dict[str, int | bool | tuple[int, ...]]
    estimate: float


@dataclass(frozen=True)
class Products:
    """Compares the two ways to run a segment that has matrix products. Times are in seconds."""

    library: float | str
    """This estimates library calls with the other ops behind them, or says what rules those out."""
    kernel: float | str
    """This does the same for a generated kernel."""
    at_peak: float
    """The multiplications alone take this long at the GPU's peak rate.

    That is the tensor cores' rate at the highest clock. On an H100 it is 1,070 TFLOP/s for 16-bit
    floats, of which cuBLAS sustains 75%.
    """
    on_tensor_cores: bool


@dataclass(frozen=True)
class Segment:
    """Describes one segment: what it computes, how it is scheduled and what it costs."""

    scheduler: str
    parameters: dict[str, int | bool | tuple[int, ...]]
    estimate: float | None
    """The cost model expects this many seconds. A schedule that a person gave has no estimate."""
    rivals: tuple[Rival, ...]
    """These are the other proposals, the cheapest first.

    A rival can have a lower estimate than the winner, which stays in a close call, and which is
    chosen for a range of run-time sizes.
    """
    refusals: dict[str, str]
    """This has the reason of each scheduler that refused."""
    summary: tuple[str, ...]
    """These are its distinct ops, the most telling first."""
    lines: tuple[SourceLine, ...]
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    scratch_bytes: int
    """This is the size of the partial results that it writes and reads back."""
    kernels: tuple[KernelReport, ...]
    calls: tuple[str, ...]
    """These are the library functions or collectives that run in place of a kernel."""
    seconds: float | None
    """This sums its launches and library calls. Each is the median of 7 runs between CUDA events.

    A large copy empties the L2 cache before each run, although in a real call that cache may carry
    a small tensor from one segment to the next. A time also includes a few microseconds of latency,
    and the writing back of what the copy left in the cache.
    """
    products: Products | None = None

    @property
    def bytes_moved(self) -> int:
        """This counts each tensor that it reads or writes once, and its partial results twice.

        A row that a kernel reads twice counts once.
        """
        return sum(tensor.bytes for tensor in self.reads + self.writes) + 2 * self.scratch_bytes


@dataclass(frozen=True)
class Boundary:
    """Tells why the segments with the numbers `first` and `second` are not one."""

    first: int
    second: int
    tensors: tuple[Tensor, ...]
    """These are the tensors that the second segment reads from the first."""
    cause: str
    """This names the first of these obstacles that applies.

    - `segment_set`: the fusion asks for the boundary, or the expansion of a sort or a scatter does.
    - `library`, `collective`: one side is a matrix product, attention or a transfer between
      devices.
    - `standalone`: the second segment reads the result of a scatter.
    - `cycle`: a third segment needs the first and is needed by the second. Look at its boundaries.
    - `in_place`: one side overwrites an input, and few ops can share such a kernel.
    - `unrelated`: the two share no tensor.
    - `limit`: together they have too many ops, or too many reshapes in a row.
    - `windows`: one kernel would compute the same windows too many times.
    - `schedulers`: each scheduler refuses them together, for the reason in `refusals`.
    - `cost`: one kernel would be slower, by the two estimates in `reason`.
    - `untried`: they only read the same tensor, and the segmenter tries just a few such pairs.
    """
    reason: str
    refusals: dict[str, str]
    """If the cause is `schedulers`, this tells why each would not take both sides together."""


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
    """This much must move however the fusion is divided: its inputs once, and its outputs once."""
    bandwidth: float | None
    """This is the speed of a large copy on the GPU in bytes a second, or `None` if untimed.

    The copy has 256 MiB, and is measured once in a process.
    """

    @property
    def bytes_moved(self) -> int:
        """This is the sum of the bytes that the segments move."""
        return sum(segment.bytes_moved for segment in self.segments)

    @property
    def seconds(self) -> float | None:
        """This is the sum of the segments' measured times, or `None` if nothing was timed."""
        return sum(segment.seconds or 0.0 for segment in self.segments) if self.bandwidth else None

    @property
    def floor_share(self) -> float | None:
        """Returns the time that `floor_bytes` take at `bandwidth`, over the time measured."""
        if not (self.bandwidth and self.seconds):
            return None
        return self.floor_bytes / self.bandwidth / self.seconds
