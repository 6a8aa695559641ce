"""Refuses the kernels that the CUDA printer or the simulator would give another meaning than MLIR.

People edit lowered IR, and xDSL accepts far more than `subset.py` lists. Both the printer and
the simulator get their kernels through this check, so neither has to doubt what it reads.
"""

import re
from collections.abc import Mapping
from math import copysign, prod

from xdsl.dialects import arith, gpu, memref, scf, vector
from xdsl.dialects import complex as complex_dialect
from xdsl.dialects.builtin import (
    FloatAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StringAttr,
    VectorType,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fuser_mlir.dialects import host, nv
from fuser_mlir.dialects.fuser import ScalarType, type_of
from fuser_mlir.dialects.fuser.types import BUILTIN_TYPES, DTYPE_BY_BUILTIN
from fuser_mlir.dialects.inspection import ops_within, signature
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import LAUNCH, RESIDENT_BLOCKS, SCHEDULER
from fuser_mlir.dialects.syntax.attributes import Bindings, Int, Word, Words
from fuser_mlir.domain.axes.tensor_domain import GRID_TYPES, THREAD_TYPES, ParallelType
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.tables.conversion import convert_number
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.gpu.instruction_rules import verify_instruction
from fuser_mlir.lowering.gpu.shared_memory import bytes_of, shared_alignment
from fuser_mlir.lowering.gpu.subset import (
    INDEX_BITS,
    SHARED_BYTES,
    SIGNATURES,
    SIZE_PARAMETERS,
    UNROLL,
)
from fuser_mlir.lowering.passes.sweep_direction import BACKWARDS
from fuser_mlir.lowering.value_types import lanes_of
from fuser_mlir.target.device import WARP, Device

_REQUIRED: Mapping[str, type[Attribute]] = {
    LAUNCH: Bindings,
    INDEX_BITS: Int,
    SHARED_BYTES: Int,
    SIZE_PARAMETERS: Words,
}
_OPTIONAL: Mapping[str, type[Attribute]] = {
    RESIDENT_BLOCKS: Int,
    SCHEDULER: Word,
    BACKWARDS: Attribute,
    "sym_name": StringAttr,
}
_IMPLEMENTED = {"value", "predicate", "dimension", "operandSegmentSizes", "function_type", "kernel"}
_PERMISSIONS = {"fastmath", "overflowFlags", "nontemporal"}
"""These properties allow a compiler something and demand nothing, so they may be ignored."""


def verify_kernel(function: gpu.FuncOp, device: Device) -> None:
    with blame(function):
        _verify_attributes(function, {**_REQUIRED, **_OPTIONAL})
        if missing := [name for name in _REQUIRED if name not in function.attributes]:
            raise FuserError(f"gpu.func: a kernel needs {', '.join(missing)}")
        threads = _verify_geometry(function, device)
        _verify_arguments(function)
        index_bits = _number(function, INDEX_BITS)
        if index_bits not in (32, 64):
            raise FuserError(f"gpu.func: {INDEX_BITS} is 32 or 64, not {index_bits}")
    for op in ops_within(function.body.block, Operation):
        with blame(op):
            _verify_signature_once(op)
            _verify_values(op, index_bits)
            if op.name.startswith("nv."):
                verify_instruction(op, function, threads, device)
    _verify_shared_memory(function, device)


def verify_launch(launch: host.LaunchOp, function: gpu.FuncOp) -> None:
    """The host passes tensors as buffers and scalars by value. The sizes follow those."""
    given = [
        str(type_of(value).dtype)
        if isinstance(value.type, ScalarType)
        else f"global<{_spelling(BUILTIN_TYPES[type_of(value).dtype])}>"
        for value in launch.arguments
    ]
    taken = [
        _spelling(argument_type)
        for argument_type in function.body.block.arg_types
        if argument_type != IndexType()
    ]
    tensors = [value for value in launch.arguments if not isinstance(value.type, ScalarType)]
    with blame(launch):
        if given != taken:
            raise FuserError(
                f"host.launch: the kernel takes ({', '.join(taken)}), not ({', '.join(given)})"
            )
        if len(set(tensors)) < len(tensors):  # the CUDA promises that no two pointers alias
            raise FuserError("host.launch: a tensor is passed twice: use one argument for both")


def _verify_attributes(op: Operation, kinds: Mapping[str, type[Attribute]]) -> None:
    """An attribute with another dialect's prefix is no part of an op's meaning."""
    if op.dialect_name() != "nv":
        for name in op.properties.keys() - _IMPLEMENTED - _PERMISSIONS:
            raise FuserError(f"{op.name}: {name} is not supported in a kernel")
    for name, attribute in op.attributes.items():
        if name not in kinds and ("." not in name or name.startswith(("nv.", "fuser.", "gpu."))):
            raise FuserError(f"{op.name}: {name} is not supported in a kernel")
        if not isinstance(attribute, kinds.get(name, Attribute)):
            raise FuserError(f"{op.name}: {name} must be a #{kinds[name].name}, not {attribute}")


def _verify_geometry(function: gpu.FuncOp, device: Device) -> int:
    """Returns the number of threads in a block."""
    launch = function.attributes[LAUNCH]
    assert isinstance(launch, Bindings)
    extents, fixed = dict(launch.data), [k.value for k in (*THREAD_TYPES, ParallelType.CLUSTER)]
    known = [*(kind.value for kind in GRID_TYPES), *fixed]
    if len(extents) < len(launch.data) or not extents.keys() <= set(known):
        raise FuserError(f"gpu.func: {LAUNCH} may give each of {', '.join(known)} once")
    for name, extent in extents.items():
        if name in fixed and (extent.constant or 0) < 1:
            raise FuserError(f"gpu.func: {name} must be a positive number, not {extent}")
    threads = prod(extents[kind.value].offset for kind in THREAD_TYPES if kind.value in extents)
    if threads > device.max_threads:
        raise FuserError(
            f"gpu.func: a block has {threads} threads, and the limit is {device.max_threads}"
        )
    return threads


def _verify_arguments(function: gpu.FuncOp) -> None:
    if len(function.body.blocks) != 1 or not isinstance(function.body.block.last_op, gpu.ReturnOp):
        raise FuserError("gpu.func: a kernel is one block that ends in gpu.return")
    types, sizes = function.body.block.arg_types, function.attributes[SIZE_PARAMETERS]
    assert isinstance(sizes, Words)
    if function.kernel is None or types != function.function_type.inputs.data:
        raise FuserError("gpu.func: only a kernel without memory attributions is supported")
    for argument_type in types:
        if isinstance(argument_type, VectorType) or _spelling(argument_type).startswith(
            ("shared", "local", "map")
        ):
            raise FuserError(
                f"gpu.func: an argument is a scalar or a global buffer, not {argument_type}"
            )
    indices = [
        position
        for position, argument_type in enumerate(types)
        if isinstance(argument_type, IndexType)
    ]
    if indices != list(range(len(types) - len(sizes.data), len(types))):
        raise FuserError(
            f"gpu.func: the index arguments come last, one for each name in {SIZE_PARAMETERS}"
        )


def _verify_signature(op: Operation) -> None:
    """Checks all that follows from an op's name, types and attributes."""
    if isinstance(op, scf.ForOp) and op.iter_args:
        raise FuserError("scf.for: iter_args are not supported: carry the value in a local buffer")
    if (name := _name_with_variant(op)) not in SIGNATURES:
        others = [row.split()[1] for row in SIGNATURES if row.startswith(f"{op.name} ")]
        choice = f": there are {', '.join(others)}" if others else ""
        raise FuserError(f"{name} is not supported in a kernel{choice}")
    _verify_attributes(op, {UNROLL: Attribute} if isinstance(op, scf.ForOp) else {})
    sides = (", ".join(_spelling(value.type) for value in s) for s in (op.operands, op.results))
    types, rows = "({}) -> ({})".format(*sides), SIGNATURES[name]
    if types not in rows and not any(_matches(row, types) for row in rows):
        choice = f", only on {' or '.join(rows)}" if len(rows) <= 6 else ""
        raise FuserError(f"{name} is not supported on {types}{choice}")
    if isinstance(op, arith.TruncFOp) and lanes_of(op.input) != lanes_of(op.result):
        raise FuserError("arith.truncf: the vectors differ in length")
    if isinstance(op, nv.ShuffleOp) and not (0 <= op.keep.data < WARP and 0 <= op.flip.data < WARP):
        raise FuserError(f"nv.shuffle: keep and flip are masks of lanes, from 0 to {WARP - 1}")
    if isinstance(op, memref.AllocaOp | nv.SharedOp) and lanes_of(op.results[0]) < 0:
        raise FuserError(f"{op.name}: the buffer needs a fixed size")


_verify_signature_once = by_identity(_verify_signature, key=signature)


def _matches(row: str, types: str) -> bool:
    words, given = (re.findall(r"[^ ,()]+", text) for text in (row, types))
    if words[0] == "...":
        return given[-1] == "->"
    return len(words) == len(given) and all(
        word == actual or (word == "integer" and actual in ("i32", "i64", "index"))
        for word, actual in zip(words, given, strict=True)
    )


def _name_with_variant(op: Operation) -> str:
    match op:
        case arith.CmpiOp() | arith.CmpfOp():
            is_integer, number = isinstance(op, arith.CmpiOp), op.predicate.value.data
            names = (
                arith.CMPI_COMPARISON_OPERATIONS if is_integer else arith.CMPF_COMPARISON_OPERATIONS
            )
            return f"{op.name} {names[number] if 0 <= number < len(names) else number}"
        case nv.IntrinsicOp():
            return f"{op.name} {op.function.data}"
    return op.name


def _spelling(value_type: Attribute) -> str:
    """Spells a type as the subset's rows do, such as `f32`, `vector<f32>` or `shared<f32>`."""
    if isinstance(value_type, IndexType):
        return "index"
    if isinstance(value_type, nv.TensorMapType):
        return "map"
    is_shaped = isinstance(value_type, VectorType | MemRefType)
    if (
        dtype := DTYPE_BY_BUILTIN.get(value_type.element_type if is_shaped else value_type)
    ) is None:
        raise FuserError(f"the type {value_type} is not supported in a kernel")
    if isinstance(value_type, VectorType):
        if (
            value_type.get_shape() not in ((2,), (4,), (8,), (16,))
            or value_type.get_num_scalable_dims()
        ):
            raise FuserError(f"a vector has 2, 4, 8 or 16 elements, unlike {value_type}")
        return f"vector<{dtype}>"
    if isinstance(value_type, MemRefType):
        space = value_type.memory_space
        if value_type.get_num_dims() != 1 or not isinstance(value_type.layout, NoneAttr):
            raise FuserError(f"a buffer has one axis and no layout, unlike {value_type}")
        if space not in (NoneAttr(), StringAttr("shared"), StringAttr("local")):
            raise FuserError(
                f'a memory space is "shared", "local" or left out, unlike in {value_type}'
            )
        return f"{space.data if isinstance(space, StringAttr) else 'global'}<{dtype}>"
    return str(dtype)


def _verify_values(op: Operation, index_bits: int) -> None:
    """Checks what depends on the ops around this one."""
    if isinstance(op, nv.CheckedIndexOp):
        owner = op.extent.owner
        block = owner if isinstance(owner, Block) else owner.parent
        if not (block and isinstance(block.parent_op(), gpu.FuncOp)):
            raise FuserError("nv.checked_index: define the extent outside all loops and ifs")
    match op:
        case arith.ConstantOp() if isinstance(op.result.type, IndexType):
            value = _constant(op.result)
            if value is None or not -(1 << index_bits - 1) <= value < 1 << index_bits - 1:
                raise FuserError(f"arith.constant: {value} does not fit {INDEX_BITS}")
        case scf.ForOp() if (_constant(op.step) or 0) < 1:
            raise FuserError("scf.for: the step must be a positive constant")
        case scf.IfOp() | scf.ForOp():
            for region in op.regions:
                if len(region.blocks) > 1 or (op.results and not region.blocks):
                    raise FuserError(f"{op.name}: each region is one block")
        case scf.YieldOp() if (parent := op.parent_op()) is not None:
            if tuple(op.operand_types) != tuple(parent.result_types):
                raise FuserError(f"scf.yield: its types are not those of the {parent.name}")
        case vector.BroadcastOp() if not _is_zero(op.source):
            raise FuserError("vector.broadcast: only a constant with no bit set is supported")


def _verify_shared_memory(function: gpu.FuncOp, device: Device) -> None:
    """The simulator keeps each buffer apart, so no two may overlap."""
    end, total = 0, _number(function, SHARED_BYTES)
    with blame(function):
        if not 0 <= total <= device.shared_bytes:
            raise FuserError(f"gpu.func: {SHARED_BYTES} is at most {device.shared_bytes}")
    buffers = ops_within(function, nv.SharedOp)
    for op in sorted(buffers, key=lambda op: (op.offset.data, lanes_of(op.buffer))):
        with blame(op):
            alignment = shared_alignment(op.buffer)
            if op.offset.data < end or op.offset.data % alignment:
                raise FuserError(
                    f"nv.shared: the offset must be a multiple of {alignment}, and at least "
                    f"{end}, where the buffer before it ends"
                )
            end = op.offset.data + bytes_of(op.buffer)
            if end > total:
                raise FuserError(f"nv.shared: it ends at byte {end}, and {SHARED_BYTES} is {total}")


def _number(function: gpu.FuncOp, name: str) -> int:
    attribute = function.attributes[name]
    assert isinstance(attribute, Int)
    return attribute.data


def _constant(value: SSAValue) -> float | None:
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr | FloatAttr):
        return op.value.value.data
    return None


def _is_zero(value: SSAValue) -> bool:
    """Returns whether the value is a constant with no bit set. That excludes -0.0."""
    if isinstance(value.owner, complex_dialect.CreateOp | arith.BitcastOp | arith.TruncIOp):
        return all(map(_is_zero, value.owner.operands))
    number = _constant(value)
    if value.type == BUILTIN_TYPES[DType.F8E8M0]:  # whose first code is its least number
        return number == convert_number(0, DType.F8E8M0)
    return number is not None and number == 0 and copysign(1, number) > 0
