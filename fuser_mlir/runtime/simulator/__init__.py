"""A checking SIMT simulator. It runs the same `gpu`-level IR that is printed as CUDA."""

from fuser_mlir.runtime.simulator.interpreter import simulate
from fuser_mlir.runtime.simulator.memory import GlobalBuffer
from fuser_mlir.runtime.simulator.threads import SimulationError

__all__ = ["GlobalBuffer", "SimulationError", "simulate"]
