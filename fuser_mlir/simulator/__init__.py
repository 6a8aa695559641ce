"""A checking SIMT simulator. It runs the same `gpu`-level IR that is printed as CUDA."""

from fuser_mlir.simulator.interpreter import simulate
from fuser_mlir.simulator.memory import GlobalBuffer
from fuser_mlir.simulator.threads import SimulationError

__all__ = ["GlobalBuffer", "SimulationError", "simulate"]
