"""Simulates the `gpu`-level IR that is printed as CUDA, and checks its memory accesses."""

from fuser_mlir.simulator.launch import simulate
from fuser_mlir.simulator.memory import GlobalBuffer
from fuser_mlir.simulator.threads import SimulationError

__all__ = ["GlobalBuffer", "SimulationError", "simulate"]
