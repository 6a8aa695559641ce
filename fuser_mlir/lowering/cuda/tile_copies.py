"""Spells tile copies in CUDA. A kernel's tensor maps are its last parameters."""

EMPTY_TENSORS = "empty_tensors"
"""This names the memory that stands in for a tensor with no elements, which no map can describe.

Loads read zeros from its first half, and stores go to its second.
"""
EMPTY_TENSOR_BYTES = 128
_RANKS = range(1, 6)


def _copy(name: str, rank: int, parameters: str, prelude: str, text: str, inputs: str) -> str:
    """The instruction's first operands are the coordinates, and then comes the map."""
    origin = ", ".join(f"%{axis}" for axis in range(rank))
    slots = {"box": f"[%{rank}, {{{origin}}}]", "first": f"%{rank + 1}", "second": f"%{rank + 2}"}
    return (
        f"__device__ void {name}(const TensorMap& map, {parameters},\n"
        f"    {', '.join(f'int x{axis}' for axis in range(rank))}) {{\n{prelude}"
        f'  asm volatile("cp.async.bulk.tensor.{rank}d"\n      "{text.format(**slots)};"\n      :: '
        + "".join(f'"r"(x{axis}), ' for axis in range(rank))
        + f'"l"(&map), {inputs} : "memory");\n}}'
    )


def _load(rank: int) -> str:
    return _copy(
        f"tile_load_{rank}d",
        rank,
        "unsigned to, unsigned bytes, unsigned barrier",
        '  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;"\n'
        '      :: "r"(barrier), "r"(bytes) : "memory");\n',
        ".shared::cluster.global.mbarrier::complete_tx::bytes [{first}], {box}, [{second}]",
        '"r"(to), "r"(barrier)',
    )


def _store(rank: int) -> str:
    text = ".global.shared::cta.bulk_group {box}, [{first}]"
    return _copy(f"tile_store_{rank}d", rank, "unsigned from", "", text, '"r"(from)')


# Each definition comes after those that it uses.
DEFINITIONS = {
    "TensorMap": (
        "struct alignas(64) TensorMap { unsigned long long opaque[16]; };\n"
        f'extern "C" {{ __device__ __align__({EMPTY_TENSOR_BYTES}) '
        f"char {EMPTY_TENSORS}[{2 * EMPTY_TENSOR_BYTES}]; }}"
    ),
    **{f"tile_load_{rank}d": _load(rank) for rank in _RANKS},
    **{f"tile_store_{rank}d": _store(rank) for rank in _RANKS},
}
