"""Runs a region as a function from torch's tensors to torch's tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.builder.definition import FusionDefinition
from fuser_mlir.frontend.data_type import storage
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, span_of
from fuser_mlir.runtime.arrays.kinds import Argument
from fuser_mlir.runtime.cuda.driver import gpu
from fuser_mlir.runtime.execution.executor import Call, Executor
from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.target.device import VECTOR_BYTES
from fuser_mlir.torch_backend.dtypes import DATA_TYPES
from fuser_mlir.torch_backend.nodes import example, hint, is_product, traced_shape_and_strides
from fuser_mlir.torch_backend.rules.products import uses_tf32
from fuser_mlir.torch_backend.translation import Layout, Region, define, input_layouts


class FusionOptions(NamedTuple):
    approximate: bool
    autotune: bool


class FusedCall:
    """Runs a region.

    It defines a fusion for the traced strides, and another if torch passes others.
    """

    def __init__(self, region: Region, name: str, options: FusionOptions) -> None:
        self.region, self.__name__, self._options = region, name, options
        self._definitions: dict[tuple[Layout, ...], FusionDefinition] = {}
        self.definition = self._define([example(node) for node in region.inputs])
        self.executor = self._executor_of(self.definition)

    def __call__(self, *inputs: Any) -> list[torch.Tensor]:
        executor = self.executor
        try:
            return executor.run(inputs)
        except FuserError as error:
            plain = list(map(_materialized, inputs))
            self.executor = other = self._executor_of(self._define(plain))
            if other is executor and all(map(operator.is_, plain, inputs)):
                error.location = error.location or self.region.source
                raise
        return other.run(plain)

    def resolve(self, inputs: Sequence[Any]) -> Call:
        """Returns the plan that a call with these inputs has just run."""
        return self.executor.resolve(inputs)

    def compilation(self) -> Callable[[], object]:
        """Returns a job that compiles for the traced sizes and GPU, to run on another thread."""
        arguments, target = traced_arguments(self.region), traced_target(self.region)
        executor = self.executor
        return lambda: executor.plans.find_or_compile(target, executor.signature.bind(arguments))

    def count_plans(self) -> int:
        return sum(len(self._executor_of(each).plans) for each in self._definitions.values())

    def sample_inputs(self) -> list[Any]:
        return [_sample_like(example(node)) for node in self.region.inputs]

    def _define(self, inputs: Sequence[Any]) -> FusionDefinition:
        layouts = input_layouts(self.region, inputs)
        if (key := tuple(layouts.values())) not in self._definitions:
            self._definitions[key] = define(self.region, layouts, *self._options)
            # A result's last bits then depend on the earlier sizes, as they do through Dynamo.
            widens = not torch.are_deterministic_algorithms_enabled()
            self._executor_of(self._definitions[key]).plans.widens = widens
        return self._definitions[key]

    @staticmethod
    def _executor_of(definition: FusionDefinition) -> Executor:
        return definition._compiled()._executor


class _CallOfFloatProducts(FusedCall):
    """Follows torch's setting for TF32, which may change even between the two passes."""

    def __init__(self, region: Region, name: str, options: FusionOptions) -> None:
        super().__init__(region, name, options)
        self._uses_tf32 = uses_tf32()
        self._other: FusedCall | None = None

    def __call__(self, *inputs: Any) -> list[torch.Tensor]:
        if uses_tf32() is self._uses_tf32:
            return super().__call__(*inputs)
        self._other = self._other or FusedCall(self.region, self.__name__, self._options)
        return self._other(*inputs)

    def resolve(self, inputs: Sequence[Any]) -> Call:
        other = None if uses_tf32() is self._uses_tf32 else self._other
        return other.resolve(inputs) if other else super().resolve(inputs)

    def count_plans(self) -> int:
        return super().count_plans() + (self._other.count_plans() if self._other else 0)


def fused_call(region: Region, name: str, options: FusionOptions) -> FusedCall:
    types = {example(node).dtype for node in region.nodes if is_product(node)}
    kind = _CallOfFloatProducts if torch.float32 in types else FusedCall
    return kind(region, name, options)


def traced_arguments(region: Region) -> list[Argument]:
    return [_describe(example(node), region.device) for node in region.inputs]


def traced_target(region: Region) -> Target:
    return Target(gpu(region.device.index).device, is_simulated=False)


def _materialized(value: Any) -> Any:
    """Materializes a zero without storage, or a tensor that is lazily negated or conjugated."""
    if not isinstance(value, torch.Tensor):
        return value
    if value._is_zerotensor():
        return torch.zeros(value.shape, dtype=value.dtype, device=value.device)
    return value.resolve_neg().resolve_conj()


def _sample_like(value: Any) -> Any:
    """Makes an input like an example. Floats are 1, and integers 0, which is a valid index."""
    if not isinstance(value, torch.Tensor):
        return hint(value) if isinstance(value, torch.SymInt | int) else value.node.pytype(1)
    shape, strides = traced_shape_and_strides(value)
    offset, fill = hint(value.storage_offset()) % VECTOR_BYTES, int(value.is_floating_point())
    memory = torch.full(
        [offset + span_of(shape, strides)], fill, dtype=value.dtype, device=value.device
    )
    return memory.as_strided(shape, strides, offset)


def _describe(value: Any, device: torch.device) -> Argument:
    if isinstance(value, torch.SymInt):
        return Argument(None, hint(value))
    if not isinstance(value, torch.Tensor) or value.device != device:
        return Argument(None, False)  # a run-time number, which shapes no code
    shape, strides = traced_shape_and_strides(value)
    address = hint(value.storage_offset()) * value.element_size()
    dtype = storage(DATA_TYPES[value.dtype])
    return Argument(ArrayInfo(shape, strides, dtype, address, device.index), None)
