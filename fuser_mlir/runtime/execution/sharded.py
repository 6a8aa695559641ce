"""Runs a fusion with a device mesh: each process compiles its device's part, and passes shards."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.shardings import (
    is_multi_device,
    local_type,
    logical_sharding,
    tensors,
    visible_sharding,
)
from fuser_mlir.dialects.fuser import domain_of, type_of
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.mesh import DEVICE
from fuser_mlir.domain.devices.sharding import Sharding, local_domain
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.errors import FuserError
from fuser_mlir.pipeline import run_passes
from fuser_mlir.rewrites.apply_schedule import ApplySchedulePass
from fuser_mlir.rewrites.sharding.propagate import PropagateShardingsPass, check_even
from fuser_mlir.runtime.arrays.kinds import Argument, describe_input
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.placement import Placement
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.distributed.job import Job
from fuser_mlir.runtime.execution.executor import Call, Executor, SpecializingExecutor

Output = tuple[Sharding, tuple[Expr, ...]]


class ShardedSignature(Signature):
    """Checks local shards, and gives the global sizes their values."""

    def __init__(self, function: FuncOp) -> None:
        super().__init__(function)
        for argument in function.args:
            check_even(argument, Sizes())
        self.shardings = [logical_sharding(argument) for argument in function.args]
        self._shapes = [input_type.shape for input_type in self.types]
        self.types = [local_type(argument) for argument in function.args]
        self._domains = [local_domain(domain_of(argument)) for argument in function.args]

    def bind(
        self, arguments: Sequence[Argument], known: Mapping[str, int] | None = None
    ) -> dict[str, int]:
        sizes = dict(known or {})
        for sharding, shape, (array, _) in zip(
            self.shardings, self._shapes, arguments, strict=False
        ):
            for axis, (size, local) in enumerate(
                zip(shape, array.shape if array else (), strict=False)
            ):
                if sharding and size.name:
                    sizes.setdefault(size.name, local * sharding.parts(axis))
        return super().bind(arguments, sizes)

    def _check_layout(self, position: int, argument: Argument, values: dict[str, int]) -> None:
        try:
            super()._check_layout(position, argument, values)
        except FuserError as error:
            if (sharding := self.shardings[position]) and any(sharding.axes):
                shape = list(self._shapes[position])
                error.message += (
                    f": pass this device's part of the tensor {shape}, "
                    f"which is sharded as {sharding}"
                )
            raise


def executor_for(module: ModuleOp, approximate: bool = True, specializes: bool = False) -> Executor:
    if is_multi_device(main_function(module)):
        return ShardedExecutor(module, approximate)
    return (SpecializingExecutor if specializes else Executor)(module, approximate)


class ShardedExecutor(Executor):
    takes_shards = True

    def __init__(self, module: ModuleOp, approximate: bool = True) -> None:
        run_passes(module := module.clone(), [ApplySchedulePass()])
        super().__init__(module, approximate)
        function = main_function(module)
        self.signature = signature = ShardedSignature(function)
        self.input_shardings = signature.shardings
        self._meshes = list(
            dict.fromkeys(filter(None, (domain_of(t).mesh for t in tensors(function))))
        )
        self._output_count = len(function.function_type.outputs)
        self._agreed: set[str] = set()
        self._outputs: dict[int, list[Output]] = {}

    def bind(
        self, inputs: Sequence[Any], device: object = None
    ) -> tuple[Placement, dict[str, int]]:
        job = Job.current()
        for mesh in self._meshes:
            job.check_mesh(mesh)
        arrays = [x for position, x in enumerate(inputs) if position not in self.signature.scalars]
        if any(hasattr(array, "device_mesh") for array in arrays):
            raise FuserError("execute takes local shards: pass DTensors to execute_with_dtensors")
        if device is None and arrays and all(map(_is_on_host, arrays)):
            device = os.environ.get("FUSER_DEVICE") or "simulator"
        placement, sizes = super().bind(inputs, device)
        return placement, {**sizes, DEVICE.text: job.rank}

    def latest_outputs(self) -> list[tuple[Sharding, tuple[int, ...]]]:
        """Returns the sharding and the global shape of each output of the latest run."""
        if self.latest is None:
            raise FuserError("the shardings of the outputs are known once the fusion has run")
        placement, plan, sizes = self.latest
        if id(plan) not in self._outputs:
            module = self.lower(placement.backend.device, sizes, PropagateShardingsPass.name)
            returned = main_function(module).get_return_op()
            assert returned is not None
            scalar = Sharding(self._meshes[0], ())  # every device computes it for itself
            self._outputs[id(plan)] = [
                (visible_sharding(value) or scalar, type_of(value).shape)
                for value in returned.operands
            ]
        return [
            (sharding, tuple(size.evaluate(sizes) for size in shape))
            for sharding, shape in self._outputs[id(plan)]
        ]

    def _prepare(self, call: Call) -> Run:
        run, count, rank = super()._prepare(call), self._output_count, Job.current().rank
        members = tuple(sorted({device for mesh in self._meshes for device in mesh.devices}))
        sizes = [input_type.shape for input_type in self.signature.types]
        may_differ = rank in members and any(size.symbols for shape in sizes for size in shape)
        shapes = str([[size.evaluate(call.sizes) for size in shape] for shape in sizes])

        def checked_run(inputs: Sequence[Any]) -> list[Any]:
            if may_differ and self._agreed != {shapes}:
                self._check_agreement(members, shapes)
            return run(inputs)[:count]  # the rest only kept collectives alive

        return checked_run

    def _check_agreement(self, members: tuple[int, ...], shapes: str) -> None:
        """A rank takes its shard's size for that of all, so ranks compare their sizes.

        They need not while they have met only one set. From the second on they could each repeat
        another, so they compare on every call.
        """
        job = Job.current()
        for rank, others in zip(members, job.exchange(members, shapes), strict=True):
            if others != shapes:
                raise FuserError(
                    f"shards must be even, but the inputs have the shapes {shapes} on rank "
                    f"{job.rank} and {others} on rank {rank}"
                )
        self._agreed.add(shapes)


def _is_on_host(array: Any) -> bool:
    try:
        info = describe_input(array).array
    except FuserError:  # binding reports it, with its position
        return False
    return info is not None and info.cuda_device is None
