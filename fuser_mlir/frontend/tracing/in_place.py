"""Makes `x += y` in a traced function change a tensor as it changes an array in NumPy or torch.

Values in the IR never change. The handle is pointed at the new value instead, so every name for it
sees that, and the last value of an argument is written over the caller's array. A view is another
handle on the same memory, and cannot follow: reading it after the write is an error. A write to a
subscript, as in `x[0] += 1`, is an assignment to the tensor that it was taken from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.analysis.views import view_chain
from fuser_mlir.dialects.fuser import ExpandOp, ScalarType, UpdateAllOp, UpdateAtOp
from fuser_mlir.errors import FuserError, Location
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import category
from fuser_mlir.frontend.operators.assignments import Block, assignment
from fuser_mlir.frontend.recording import BuilderCall, current, user_location
from fuser_mlir.frontend.values import TensorView, ir_value, shape_of
from fuser_mlir.runtime.arrays.kinds import ArrayKind

_VIEWS = frozenset(
    "broadcast broadcast_in_dim expand permute reshape select slice squeeze stop_gradient".split()
)


@dataclass
class _Storage:
    """Stands for the memory that a tensor and its views would share if they were arrays."""

    owner: TensorView
    position: int | None = None
    """This is its position among the inputs, if it is an argument's memory."""
    writes: int = 0
    written_at: Location | None = None


class _Subscript(NamedTuple):
    """Describes a handle that is `tensor[key]`."""

    tensor: TensorView
    key: object
    entries: tuple[object, ...]
    """This is the key as it was then, since an index among it may be changed in place."""


@dataclass
class _Alias:
    """Pairs a handle with its storage, and with the number of writes that its value reflects."""

    handle: TensorView
    memory: _Storage
    writes: int
    subscript: _Subscript | None = None
    is_row_major: bool = False
    """This is true if the function has asked for that layout, which matters for an output."""


class WriteOrder(NamedTuple):
    """Tells how the arguments' reads and writes are ordered, which matters if they share memory."""

    targets: tuple[int, ...]
    """These are the arguments that are written, in the order of their first writes."""
    seen: tuple[int, ...]
    """For each input, this counts the targets that had been written at its last read."""

    def is_read_after(self, reader: int, target: int) -> bool:
        return reader < len(self.seen) and target in self.targets[: self.seen[reader]]


class InPlaceWrites:
    """Follows the in-place operators of one trace."""

    def __init__(
        self,
        arguments: dict[int, TensorView],
        immutable: set[int],
        library: ArrayKind,
        check: Callable[[TensorView], None],
    ) -> None:
        """`immutable` has the positions of the arrays that no one can write to, as JAX's are.

        `check` may refuse a write. It is given the tensor that owns the memory.
        """
        self._arguments, self._immutable, self._check = arguments, immutable, check
        self._library = library
        self._returned: dict[SSAValue, _Storage] = {}
        """This has the storage behind each value of which a view is among the outputs."""
        self._inputs = {position: ir_value(handle) for position, handle in arguments.items()}
        self._aliases = {
            id(x): _Alias(x, _Storage(x, position), 0) for position, x in arguments.items()
        }
        self._written: dict[int, None] = {}
        self._blocks: dict[tuple[SSAValue, ...], Block] = {}
        """Each key has a value, and the input from which it differs in one block only."""
        self._first_writes_seen: dict[int, int] = {}
        """For each argument, this counts the arguments that had been written at its last read."""

    @property
    def order(self) -> WriteOrder:
        counts = self._first_writes_seen
        return WriteOrder(
            tuple(self._written),
            tuple(counts.get(position, 0) for position in range(max(counts, default=-1) + 1)),
        )

    def note(self, call: BuilderCall) -> None:
        """Checks what a call reads, and notes the view that it makes."""
        if call.name in ("shape", "size", "rand_like", "randn_like"):
            return
        tensors = [x for x in call.arguments if isinstance(x, TensorView)]
        for tensor in tensors:
            self.read(tensor)
        if call.name in _VIEWS and id(view := call.result) not in self._aliases:
            memory = self._alias_of(tensors[0]).memory
            self._aliases[id(view)] = _Alias(view, memory, memory.writes)

    def read(self, tensor: TensorView) -> None:
        if (alias := self._aliases.get(id(tensor))) is None:
            return
        if alias.writes != alias.memory.writes:
            raise FuserError(
                f"this tensor shares memory with one that was changed in place at "
                f"{alias.memory.written_at}, and cannot see that change: take views after it, or "
                "write `a = a + b` there",
                user_location(),
            )
        if alias.memory.position is not None:
            self._first_writes_seen[alias.memory.position] = len(self._written)

    def subscripted(self, result: TensorView, tensor: TensorView, key: object) -> TensorView:
        entries = key if isinstance(key, tuple) else (key,)
        is_element = not result.ndim and not any(entry is ... for entry in entries)
        if (is_element and self._library is ArrayKind.NUMPY) or any(map(self._copies, entries)):
            return result._twin()
        view = self.viewed(result, tensor)
        frozen = tuple(x._twin() if isinstance(x, TensorView) else x for x in entries)
        self._aliases[id(view)].subscript = _Subscript(tensor, key, frozen)
        return view

    def _copies(self, index: object) -> bool:
        """torch takes any index of rank 0 for an integer, and NumPy one that it has computed."""
        if not isinstance(index, TensorView):
            return isinstance(index, list | tuple | range)
        is_integer = not index.ndim and self._library is ArrayKind.TORCH
        return not (is_integer or self._is_numpy_scalar(index))

    def _is_numpy_scalar(self, tensor: TensorView) -> bool:
        """Where a result has rank 0, NumPy gives a number, which cannot change."""
        alias = self._alias_of(tensor)
        is_array = tensor.ndim or alias.subscript or alias.memory.position is not None
        return self._library is ArrayKind.NUMPY and not is_array

    def viewed(
        self, result: TensorView, tensor: TensorView, is_row_major: bool = False
    ) -> TensorView:
        self.read(tensor)
        view, memory = result._twin(), self._alias_of(tensor).memory
        self._aliases[id(view)] = _Alias(view, memory, memory.writes, None, is_row_major)
        return view

    def write(self, symbol: str, target: TensorView, value: TensorView) -> TensorView:
        """Applies `target symbol= ...`, given the result of the plain operator."""
        if self._is_immutable(target) or self._is_numpy_scalar(target):
            return value
        advice = f": write `a = a {symbol} b` for a new tensor"
        self._overwrite(
            target, value, f"{symbol}=: {{}}{advice}" if len(symbol) < 3 else f"{symbol}: {{}}"
        )
        return target

    def assign(self, target: TensorView, key: object, value: object) -> None:
        """Applies `target[key] = value`."""
        if self._is_immutable(target):
            problem = "JAX's arrays cannot be assigned to: write `x = x.at[key].set(value)`"
            raise FuserError(problem, user_location())
        alias = self._aliases.get(id(value))
        tensor, own_key, _ = alias.subscript if alias and alias.subscript else (None, None, ())
        if alias and tensor is target and own_key is key:  # the end of `x[key] += 1`
            return self.read(alias.handle)
        self._assign(target, key, value, "assignment: {}")

    def _assign(self, target: TensorView, key: object, value: object, message: str) -> None:
        old, (new, block) = ir_value(target), assignment(target, key, value)
        self._overwrite(target, new, message)
        if block and isinstance(old, BlockArgument) and target is self._arguments.get(old.index):
            self._blocks[ir_value(target), old] = block

    def _is_immutable(self, target: TensorView) -> bool:
        position = self._alias_of(target).memory.position
        return position in self._immutable or len(self._immutable) == len(self._arguments) > 0

    def _overwrite(self, target: TensorView, value: TensorView, message: str) -> None:
        alias = self._alias_of(target)
        memory = alias.memory
        if problem := _why_not_writable(alias, value):
            raise FuserError(message.format(problem), user_location())
        self._check(memory.owner)
        if not target._is_weak and value.dtype is not target.dtype:
            value = ops.cast(value, target.dtype)
        if alias.subscript:
            self._assign(alias.subscript.tensor, alias.subscript.entries, value, message)
        target._rebind(value)
        alias.writes = memory.writes = memory.writes + (not alias.subscript)
        memory.written_at = user_location()
        if memory.position is not None:
            self._written[memory.position] = None

    def returned(self, tensor: TensorView) -> TensorView:
        """Returns what stands for a tensor among the outputs.

        A written argument is the caller's array. Other outputs share memory only as arrays would.
        """
        self.read(tensor)
        alias = self._alias_of(tensor)
        memory, source = alias.memory, view_chain(ir_value(tensor))[0]
        if memory.position in self._written and tensor is memory.owner:
            return TensorView(self._inputs[memory.position], tensor.dtype)
        if alias.is_row_major:
            return ops.stride_order(tensor, range(tensor.ndim)[::-1])
        if isinstance(source, BlockArgument):
            is_copy = source.index != memory.position
        else:
            is_copy = self._returned.setdefault(source, memory) is not memory
            is_copy |= any(isinstance(op, ExpandOp) for op in view_chain(ir_value(memory.owner))[1])
        return ops.set(tensor) if is_copy else tensor

    def store(self) -> list[int]:
        """Writes the last value of each changed argument over its input.

        A kernel cannot write to a host array of rank 0, which is passed by value. The values of
        those become the last outputs instead, and their positions are returned.
        """
        by_value = [
            position
            for position in self._written
            if isinstance(self._inputs[position].type, ScalarType)
        ]
        for position in self._written:
            value = ir_value(self._arguments[position])
            if position in by_value:
                current().add_output(value)
            else:
                current().add(UpdateAllOp.make([value, self._inputs[position]]))
        return by_value

    def narrow_updates(self) -> ModuleOp | None:
        """Writes only the block where an argument has had just one assigned.

        If there is any, it returns a copy of the definition from before.
        """
        recording = current()
        updates = [
            op for op in Subgraph.of(recording.function).updates if (*op.operands,) in self._blocks
        ]
        before = recording.module.clone() if updates else None
        for update in updates:
            values, places = self._blocks[*update.operands]
            operands = [ir_value(values), update.target, *map(ir_value, places.values())]
            recording.function.body.block.erase_op(update)
            recording.add(UpdateAtOp.make(operands, axes=tuple(places)))
        return before

    def _alias_of(self, tensor: TensorView) -> _Alias:
        return self._aliases.setdefault(id(tensor), _Alias(tensor, _Storage(tensor), 0))


def _why_not_writable(alias: _Alias, value: TensorView) -> str | None:
    target, memory = alias.handle, alias.memory
    if memory.position is not None and target is not memory.owner and not alias.subscript:
        return "a view of an argument cannot be written to, unless it is a subscript"
    if memory.position is not None and target._is_expanded():
        return "the array is broadcast, so its elements share memory"
    if category(value.dtype) > category(target.dtype):
        return f"a result of {value.dtype} does not fit a tensor of {target.dtype}"
    sizes = zip(target.shape, value.shape, strict=False)
    if value.ndim != target.ndim or any(old == 1 and new != 1 for old, new in sizes):
        return f"the result's shape {list(shape_of(value))} is larger than the tensor's"
    return None
