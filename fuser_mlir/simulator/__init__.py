"""Simulates the `gpu`-level IR that is printed as CUDA, and checks its memory accesses.

Each value is an array over the threads. In a kernel with asynchronous ops, each warpgroup is a
coroutine that yields where it waits, and vector clocks decide which accesses are ordered. Such a
kernel runs twice, with the first and then the last warpgroup preferred. Descriptors are decoded
from their bits, and the tests run each form of each instruction on a GPU too.

It refuses:

- accesses that are out of bounds or misaligned, and reads of unwritten memory;
- two threads that touch one place, one of them writing, with no barrier between them;
- barriers and shuffles that only some of their threads reach;
- an access to memory or registers that a copy or a `wgmma` may still be using, and a missing fence;
- a wait that may see the wrong phase of an mbarrier, and a deadlock;
- a launch beyond the device's limits, which is refused on a GPU too.

It sums 8-bit floats more precisely than the tensor cores do. A product of over 2²⁶ multiplications
of 16-bit floats, or 2²² of wider ones, is left to NumPy and never gets here.
"""

from fuser_mlir.simulator.launch import simulate
from fuser_mlir.simulator.memory import GlobalBuffer
from fuser_mlir.simulator.threads import SimulationError

__all__ = ["GlobalBuffer", "SimulationError", "simulate"]
