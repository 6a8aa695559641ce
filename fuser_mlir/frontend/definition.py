"""`FusionDefinition`: defining a fusion, and running it."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import Token
from functools import partial
from typing import Any, Self

from fuser_mlir.analysis.fusion import Fusion
from fuser_mlir.analysis.verification import verify_module
from fuser_mlir.dialects.fuser import ScalarType, TensorType, set_domain
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.domain.dtypes import Category, Number
from fuser_mlir.domain.symbolic import symbol
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, category, storage
from fuser_mlir.frontend.descriptors import compute_tensor_descriptor, input_domain
from fuser_mlir.frontend.executor_cache import FusionExecutorCache, flattened
from fuser_mlir.frontend.recording import OPEN, Recording, reports_errors
from fuser_mlir.frontend.scheduling.manual_execution import ManualExecution
from fuser_mlir.frontend.values import TensorView, Val, as_tensor, as_val, ir_value
from fuser_mlir.runtime.arrays import describe_array
from fuser_mlir.runtime.sharded_executor import ShardedExecutor
from fuser_mlir.runtime.sharded_validation import run_and_compare_shards
from fuser_mlir.runtime.validation import run_and_compare


class FusionDefinition(ManualExecution):
    """`with FusionDefinition() as fd:` opens a definition. Inputs are positional, in order.

    `approximate=False` keeps all math accurate, also where only 16 bits of it are returned.
    """

    ops = ops
    fec: FusionExecutorCache

    def __init__(self, *, approximate: bool = True) -> None:
        self._recording = Recording()
        self._approximate = approximate
        self._tokens: list[Token[Recording | None]] = []

    def __enter__(self) -> Self:
        self.__dict__.pop("fec", None)  # the definition may be about to grow
        self.__dict__.pop("ke", None)
        self._tokens.append(OPEN.set(self._recording))
        return self

    def __exit__(self, *exception: object) -> None:
        OPEN.reset(self._tokens.pop())

    @classmethod
    def from_mlir(cls, text: str, *, approximate: bool = True) -> Self:
        module = parse_module(text)
        verify_module(module)
        definition = cls(approximate=approximate)
        definition._recording = Recording(module)
        return definition

    def to_mlir(self) -> str:
        return print_module(self._recording.module)

    @reports_errors
    def define_tensor(
        self,
        shape: Sequence[int] | None = None,
        contiguity: bool | Sequence[bool | None] = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
        *,
        sizes: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        static_sizes: bool = False,
    ) -> TensorView:
        """An input, from a `shape` where -1 is a run-time size, or from `sizes` and `strides`."""
        if shape is None and sizes is not None and strides is not None:
            contiguity, stride_order = compute_tensor_descriptor(sizes, strides)
            shape = [size if static_sizes or size == 1 else -1 for size in sizes]
        elif shape is None or sizes is not None or strides is not None:
            raise TypeError("define_tensor takes either shape, or sizes and strides")
        if is_cpu:
            if shape:
                raise FuserError("only a tensor of rank 0 can have is_cpu=True")
            return TensorView(self._recording.add_input(ScalarType.of(storage(dtype))), dtype)
        domain = input_domain(self._input_name(), shape, contiguity, stride_order)
        argument = self._recording.add_input(TensorType.of(domain.logical, storage(dtype)))
        set_domain(argument, domain)
        return TensorView(argument, dtype)

    @reports_errors
    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> TensorView:
        """An input like the given torch tensor or NumPy array."""
        info = describe_array(tensor)
        on_host = not info.shape and info.cuda_device is None
        return self.define_tensor(
            sizes=info.shape,
            strides=info.strides,
            dtype=DATA_TYPE_OF[info.dtype],
            static_sizes=static_sizes,
            is_cpu=on_host,
        )

    @reports_errors
    def define_scalar(
        self, value: Number | DataType | None = None, dtype: DataType | None = None
    ) -> Val:
        """A constant or, given no value, a run-time input."""
        if isinstance(value, DataType):
            value, dtype = None, value
        if value is not None:
            return as_val(value) if dtype in (None, DataType.Null) else ops.cast(value, dtype)
        dtype = dtype or DataType.Double
        name = self._input_name() if category(dtype) is Category.INTEGER else None
        argument = self._recording.add_input(ScalarType.of(storage(dtype), name))
        return Val(dtype, argument, size=symbol(name) if name else None)

    def define_vector(self, size: int) -> list[Val]:
        return [self.define_scalar(dtype=DataType.Int) for _ in range(size)]

    @reports_errors
    def add_output(self, output: TensorView, alias_input: TensorView | None = None) -> None:
        """Returns a tensor or, given `alias_input`, writes it over that input instead."""
        if not isinstance(output, TensorView):
            raise FuserError("only a tensor can be an output")
        if alias_input is None:
            return self._recording.add_output(ir_value(output))
        target = as_tensor(alias_input)
        self._recording.overwrite(ir_value(target), ir_value(output, target.dtype()))

    def execute(
        self, inputs: Sequence[Any], *, device: object = None, check_indices: bool = False
    ) -> list[Any]:
        """Runs the fusion. The outputs are arrays of the inputs' kind, on the inputs' device.

        `check_indices` first raises for an index out of range, which a GPU would clamp.
        """
        if check_indices:
            self._compiled().check_indices(inputs, device)
        try:
            cache = self.fec
        except AttributeError:
            cache = None
        return (cache or self._compiled()).execute(inputs, device)

    def _compiled(self) -> FusionExecutorCache:
        if not hasattr(self, "fec"):
            self._refuse_if_manual()
            if not Fusion.of(self._recording.function).outputs:
                raise NotImplementedError("the definition has no outputs")
            self.fec = FusionExecutorCache(self._recording.module.clone(), self._approximate)
        return self.fec

    def validate(
        self,
        inputs: Sequence[Any],
        reference_outputs: Sequence[Any] | None = None,
        device: object = None,
    ) -> list[Any]:
        """Executes and compares, by default with the reference evaluator. Returns the outputs."""
        compare = run_and_compare
        if isinstance(executor := self._compiled()._executor, ShardedExecutor):
            compare = partial(run_and_compare_shards, executor)
        outputs, problem = compare(
            self._recording.function,
            flattened(inputs),
            lambda: self.execute(inputs, device=device),
            reference_outputs,
        )
        if problem:
            raise AssertionError(problem)
        return outputs

    def _input_name(self) -> str:
        return f"s{len(self._recording.function.args)}"
