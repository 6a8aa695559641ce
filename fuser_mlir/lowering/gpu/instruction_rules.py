"""Refuses the tile copies, tensor-core instructions and warp roles that the hardware lacks."""

from xdsl.dialects import gpu
from xdsl.ir import BlockArgument, Operation

from fuser_mlir.dialects import nv
from fuser_mlir.dialects.program import RESIDENT_BLOCKS
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_SPELLING, DType
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.gpu.subset import PRODUCT_TYPES
from fuser_mlir.lowering.value_types import dtype_of, memory_of
from fuser_mlir.target.device import ASYNC_COPY_BYTES, BULK_COPY_GRANULE, WARP, Device

_WARPGROUP = 4 * WARP
_SWIZZLES = (0, 32, 64, 128)
_MAX_BOX, _MAX_RANK, _MAX_COLUMNS = 256, 5, 256
_DESCRIPTOR_RANGE = 1 << 18
_WGMMA_OPS = (nv.WgmmaOp, nv.WgmmaFenceOp, nv.WgmmaCommitOp, nv.WgmmaWaitOp)
_SINCE_HOPPER = (
    nv.TensorMapOp,
    nv.BulkLoadOp,
    nv.BulkStoreOp,
    nv.BulkStoreWaitOp,
    nv.ProxyFenceOp,
    nv.MBarrierWaitOp,
    nv.MBarrierWaitParityOp,
    nv.SetRegistersOp,
    nv.StoreMatrixOp,
)


def verify_instruction(op: Operation, function: gpu.FuncOp, threads: int, device: Device) -> None:
    """Checks an `nv` op whose operands' types are known to be in the subset."""
    problem = _missing_from(device, op) or _problem(op, function, threads)
    if problem:
        raise FuserError(f"{op.name}: {problem}")


def _missing_from(device: Device, op: Operation) -> str | None:
    if isinstance(op, _WGMMA_OPS) and device.arch != 90:
        return f"only sm_90 has it, and the device is sm_{device.arch}"
    is_fp8 = isinstance(op, nv.MmaOp) and dtype_of(op.left) in (DType.F8E4M3, DType.F8E5M2)
    first = 90 if isinstance(op, _SINCE_HOPPER) else 89 if is_fp8 else 0
    if device.arch < first:
        return f"it needs sm_{first} or later, and the device is sm_{device.arch}"
    return None


def _problem(op: Operation, function: gpu.FuncOp, threads: int) -> str | None:
    if (swizzle := getattr(op, "swizzle", None)) and swizzle.data not in _SWIZZLES:
        return f"a swizzle has 32, 64 or 128 bytes, not {swizzle.data}"
    if (pending := getattr(op, "pending", None)) and pending.data < 0:
        return "pending cannot be negative"
    match op:
        case nv.TensorMapOp():
            return _map_problem(op, function)
        case nv.TileLoadOp() | nv.TileStoreOp():
            return _tile_copy_problem(op)
        case nv.DescriptorOp():
            if any(
                n.data % 16 or not 0 <= n.data < _DESCRIPTOR_RANGE for n in (op.leading, op.stride)
            ):
                return f"leading and stride are multiples of 16 below {_DESCRIPTOR_RANGE}"
        case nv.WgmmaOp():
            if threads < _WARPGROUP:
                return f"it needs {_WARPGROUP} threads, and a block has {threads}"
            return _wgmma_problem(op)
        case nv.MmaOp() | nv.WarpBarrierOp() | nv.MatrixCopyOp() if threads % WARP:
            return f"a block of {threads} threads is not made of whole warps"
        case nv.MatrixCopyOp() if op.count.data not in (1, 2, 4):
            return f"count is 1, 2 or 4, not {op.count.data}"
        case nv.MatrixCopyOp() if op.transposed and dtype_of(op.shared).itemsize != 2:
            return f"only values of 16 bits can be transposed, not {dtype_of(op.shared)}"
        case nv.AsyncCopyOp():
            if (size := op.count.data * dtype_of(op.source).itemsize) not in ASYNC_COPY_BYTES:
                return f"it copies 4, 8 or 16 bytes, not {size}"
        case nv.WgmmaFenceOp() | nv.WgmmaWaitOp():
            for buffer in op.buffers:
                if memory_of(buffer).value != "local" or dtype_of(buffer) not in _FRAGMENT_TYPES:
                    return f"{buffer.type} cannot hold a fragment"
        case nv.NamedBarrierOp() | nv.NamedArriveOp():
            if op.threads.data % WARP or not 0 < op.threads.data <= threads:
                return f"threads counts whole warps, of the {threads} threads of a block"
        case nv.SetRegistersOp():
            if op.count.data % 8 or not 24 <= op.count.data <= 256:
                return f"count is a multiple of 8 from 24 to 256, not {op.count.data}"
            if RESIDENT_BLOCKS not in function.attributes:
                return f"the kernel needs {RESIDENT_BLOCKS}, which settles its registers at entry"
    return None


_FRAGMENT_TYPES = {dtype for types in PRODUCT_TYPES for dtype in types}


def _map_problem(op: nv.TensorMapOp, function: gpu.FuncOp) -> str | None:
    box, itemsize = op.box.data, dtype_of(op.buffer).itemsize
    if op.parent_op() is not function or not isinstance(op.buffer, BlockArgument):
        return "it describes an argument, and stands outside all loops and ifs"
    if not 1 <= len(box) == len(op.sizes.data) == len(op.strides.data) <= _MAX_RANK:
        return f"sizes, strides and box have the same length, from 1 to {_MAX_RANK}"
    if op.tf32 and dtype_of(op.buffer) is not DType.F32:
        return f"only f32 can be rounded to TF32, not {dtype_of(op.buffer)}"
    if op.strides.data[0] != 1:
        return f"the innermost stride is 1, not {op.strides.data[0]}"
    if not all(1 <= extent <= _MAX_BOX for extent in box):
        return f"a box has 1 to {_MAX_BOX} elements along each axis, unlike {list(box)}"
    if (row := box[0] * itemsize) % BULK_COPY_GRANULE:
        return f"a row of the box has {row} bytes, which is no multiple of {BULK_COPY_GRANULE}"
    if op.swizzle and op.swizzle.data not in (0, row):
        return f"a row of the box has {row} bytes, and its swizzle {op.swizzle.data}"
    return None


def _tile_copy_problem(op: nv.TileLoadOp | nv.TileStoreOp) -> str | None:
    tensor, shared = op.map.owner, op.operands[1]
    if not isinstance(tensor, nv.TensorMapOp):
        return "its map must come straight from an nv.tensor_map"
    if len(op.origin) != len(tensor.box.data):
        return f"the origin has {len(op.origin)} coordinates, and the box {len(tensor.box.data)}"
    if dtype_of(shared) is not dtype_of(tensor.buffer):
        return f"it cannot convert between {dtype_of(tensor.buffer)} and {dtype_of(shared)}"
    return None


def _wgmma_problem(op: nv.WgmmaOp) -> str | None:
    left, right = (DTYPE_BY_SPELLING.get(word.data) for word in (op.left_type, op.right_type))
    sums, columns, in_registers = dtype_of(op.sums), op.columns.data, len(op.left) == 2
    if left is None or (left, right, sums) not in PRODUCT_TYPES:
        return f"it cannot multiply {op.left_type.data} by {op.right_type.data} with {sums} sums"
    if in_registers and dtype_of(op.left[0]) is not left:
        return f"the left fragment holds {dtype_of(op.left[0])}, and left_type is {left}"
    if columns % 8 or not 8 <= columns <= _MAX_COLUMNS:
        return f"columns is a multiple of 8 up to {_MAX_COLUMNS}, not {columns}"
    if sums is DType.I32 and columns > 24 and columns % 16:
        return f"a product of integers has 8, 24 or a multiple of 16 columns, not {columns}"
    if (op.transpose_left or op.transpose_right) and left.itemsize != 2:
        return f"only an operand of 16 bits can be transposed, not one of {left}"
    if op.transpose_left and in_registers:
        return "a fragment in registers cannot be transposed"
    return None
