"""Simulates the `gpu`-level IR that is printed as CUDA, and checks its memory accesses.

Each value is an array over the threads. In a kernel with asynchronous ops, each warpgroup is a
coroutine that yields where it waits, and vector clocks decide which accesses are ordered. Such a
kernel runs twice, with the first and then the last warpgroup preferred. Descriptors are decoded
from their bits, and the tests run each form of each instruction on a GPU too.
"""

from fuser_mlir.simulator.launch import simulate
from fuser_mlir.simulator.memory import GlobalBuffer
from fuser_mlir.simulator.threads import SimulationError

__all__ = ["GlobalBuffer", "SimulationError", "simulate"]
