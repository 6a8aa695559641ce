"""`x += y` in a traced function, which changes a tensor as it changes an array in NumPy or torch.

Values in the IR never change. The handle is pointed at the new value instead, so every name for it
sees that, and the last value of an argument is written over the caller's array. A view is another
handle on the same memory, and cannot follow: reading it after the write is an error.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.dialects.fuser import ScalarType, UpdateOp, type_of
from fuser_mlir.errors import FuserError, Location
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import category
from fuser_mlir.frontend.recording import BuilderCall, current, user_location
from fuser_mlir.frontend.values import TensorView, ir_value, shape_of

_VIEWS = frozenset("broadcast broadcast_in_dim expand permute reshape select slice squeeze".split())


@dataclass
class _Memory:
    """What a tensor and its views would share as arrays."""

    owner: TensorView
    position: int | None = None
    """Among the inputs, if it is an argument's."""
    writes: int = 0
    written_at: Location | None = None


@dataclass
class _Use:
    """A handle on some memory, and the number of writes that its value reflects."""

    handle: TensorView
    memory: _Memory
    writes: int


class WriteOrder(NamedTuple):
    """Where the reads of the arguments lie among the writes, which matters if they share memory."""

    targets: tuple[int, ...]
    """The arguments that are written, in the order of their first writes."""
    seen: tuple[int, ...]
    """For each input, how many of those had been written at its last read."""

    def is_read_after(self, reader: int, target: int) -> bool:
        return reader < len(self.seen) and target in self.targets[: self.seen[reader]]


class Writes:
    """Follows the in-place operators of one trace."""

    def __init__(self, arguments: dict[int, TensorView], immutable: set[int]) -> None:
        """`immutable` has the positions of the arrays that no one can write to, as JAX's are."""
        self._arguments, self._immutable = arguments, immutable
        self._inputs = {at: ir_value(handle) for at, handle in arguments.items()}
        self._uses = {id(x): _Use(x, _Memory(x, at), 0) for at, x in arguments.items()}
        self._written: dict[int, None] = {}
        self._first_writes_seen: dict[int, int] = {}
        """For each argument, how many arguments had been written when it was last read."""

    @property
    def order(self) -> WriteOrder:
        counts = self._first_writes_seen
        return WriteOrder(
            tuple(self._written),
            tuple(counts.get(at, 0) for at in range(max(counts, default=-1) + 1)),
        )

    def note(self, call: BuilderCall) -> None:
        """Checks what a call reads, and notes the view that it makes."""
        if call.name in ("shape", "size", "rand_like", "randn_like"):
            return
        tensors = [x for x in call.arguments if isinstance(x, TensorView)]
        for tensor in tensors:
            self.read(tensor)
        if call.name in _VIEWS and id(view := call.result) not in self._uses:
            memory = self._use(tensors[0]).memory
            self._uses[id(view)] = _Use(view, memory, memory.writes)

    def read(self, tensor: TensorView) -> None:
        if (use := self._uses.get(id(tensor))) is None:
            return
        if use.writes != use.memory.writes:
            raise FuserError(
                f"this tensor shares memory with one that was changed in place at "
                f"{use.memory.written_at}, and cannot see that change: take views after it, or "
                "write `a = a + b` there",
                user_location(),
            )
        if use.memory.position is not None:
            self._first_writes_seen[use.memory.position] = len(self._written)

    def write(self, symbol: str, target: TensorView, value: TensorView) -> TensorView:
        """`target symbol= ...`, given the result of the plain operator."""
        use = self._use(target)
        memory = use.memory
        if memory.position in self._immutable or len(self._immutable) == len(self._arguments) > 0:
            return value
        if problem := _why_not_writable(target, value, memory):
            advice = f"write `a = a {symbol} b` for a new tensor"
            raise FuserError(f"{symbol}=: {problem}: {advice}", user_location())
        if not target._is_weak and value.dtype is not target.dtype:
            value = ops.cast(value, target.dtype)
        target._become(value)
        use.writes = memory.writes = memory.writes + 1
        memory.written_at = user_location()
        if memory.position is not None:
            self._written[memory.position] = None
        return target

    def returned(self, tensor: TensorView) -> TensorView:
        """What stands for a tensor among the outputs. A written argument is the caller's array."""
        self.read(tensor)
        use, value = self._uses.get(id(tensor)), ir_value(tensor)
        if use and use.memory.position in self._written and tensor is use.memory.owner:
            return TensorView(self._inputs[use.memory.position], tensor.dtype)
        is_old_copy = isinstance(value, BlockArgument) and value.index in self._written
        return ops.set(tensor) if is_old_copy else tensor

    def store(self) -> list[int]:
        """Writes the last value of each changed argument over its input.

        A kernel cannot write to a host array of rank 0, which is passed by value. The values of
        those become the last outputs instead, and their positions are returned.
        """
        by_value = [at for at in self._written if isinstance(self._inputs[at].type, ScalarType)]
        for at in self._written:
            value = ir_value(self._arguments[at])
            if at in by_value:
                current().add_output(value)
            else:
                current().add(UpdateOp.make([value, self._inputs[at]]))
        return by_value

    def _use(self, tensor: TensorView) -> _Use:
        return self._uses.setdefault(id(tensor), _Use(tensor, _Memory(tensor), 0))


def _why_not_writable(target: TensorView, value: TensorView, memory: _Memory) -> str | None:
    if memory.position is not None and target is not memory.owner:
        return "a view of an argument cannot be written to, only the whole argument"
    if memory.position is not None and _is_expanded(ir_value(target)):
        return "the array is broadcast, so its elements share memory"
    if category(value.dtype) > category(target.dtype):
        return f"a result of {value.dtype} does not fit a tensor of {target.dtype}"
    sizes = zip(target.shape, value.shape, strict=False)
    if value.ndim != target.ndim or any(old == 1 and new != 1 for old, new in sizes):
        return f"the result's shape {list(shape_of(value))} is larger than the tensor's"
    return None


def _is_expanded(value: SSAValue) -> bool:
    return any(axis.expanded is not None for axis in type_of(value).visible)
