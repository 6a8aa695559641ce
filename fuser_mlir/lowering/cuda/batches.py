"""Turns a kernel's CUDA into that of a kernel that does the work of many of its launches.

The launches' blocks follow one another along x. A table, which is the one argument, says where each
launch's blocks end and what its arguments are. A block searches the table, and then runs the
original kernel as a function, with the `blockIdx` that it would have had.
"""

import re

CELL = 8
"""Each argument takes this many bytes of the table."""

_HEAD = re.compile(r'extern "C" __global__ void (?P<bounds>.*)\n(?P<name>\w+)\((?P<takes>.*)\) \{')

_BATCH = """
union Cell {{
  long long bits;
  template <class T> __device__ operator T() const {{ return *(const T*)this; }}
  template <class T> __device__ operator T*() const {{
    T* pointer = (T*)bits;
    __builtin_assume(__isGlobal(pointer));
    return pointer;
  }}
}};
struct Batch {{
  Cell values[{capacity}][{values}];
  struct {{ unsigned start, x, y, unused; {sizes}}} launches[{capacity}];
  int count;
}};

extern "C" __global__ void {bounds}
{name}(const __grid_constant__ Batch batch) {{
  int at = 0;
  for (int rest = batch.count; rest > 1; rest -= rest / 2)
    at += batch.launches[at + rest / 2].start <= blockIdx.x ? rest / 2 : 0;
  const auto& launch = batch.launches[at];
  unsigned block = blockIdx.x - launch.start;
  one_launch({block}, {arguments});
}}
"""
_ALONG_X = "{block, 0, 0}"
_ALONG_ALL = "{block % launch.x, block / launch.x % launch.y, block / launch.x / launch.y}"


def batch_source(source: str, values: int, sizes: int, capacity: int, is_flat: bool) -> str:
    """Returns the CUDA for up to `capacity` launches. The kernel keeps its name.

    Its arguments are `values` pointers and scalars, and then `sizes` sizes. The grid of a flat
    kernel extends along x alone.
    """
    head = _HEAD.search(source)
    assert head is not None
    function = f"__device__ __forceinline__ void\none_launch(uint3 blockIdx, {head['takes']}) {{"
    arguments = [f"batch.values[at][{position}]" for position in range(values)]
    arguments += [f"launch.sizes[{position}]" for position in range(sizes)]
    batch = _BATCH.format(
        **head.groupdict(),
        capacity=capacity,
        values=values,
        sizes=f"long long sizes[{sizes}]; " * bool(sizes),
        block=_ALONG_X if is_flat else _ALONG_ALL,
        arguments=", ".join(arguments),
    )
    return source[: head.start()] + function + source[head.end() :] + batch
