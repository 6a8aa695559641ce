"""`FusionDefinition` defines a fusion and runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from xdsl.ir import SSAValue

from fuser_mlir.analysis.verification import verify_source
from fuser_mlir.dialects.fuser import ScalarType, TensorType, set_domain
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.domain.symbolic.expr import symbol
from fuser_mlir.domain.tables.dtypes import DType, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.explanation import Explanation
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.builder.manual_execution import ManualExecution
from fuser_mlir.frontend.data_type import DATA_TYPE_OF, DataType, storage
from fuser_mlir.frontend.execution.executor_cache import FusionExecutorCache
from fuser_mlir.frontend.execution.options import check_options
from fuser_mlir.frontend.fusion.graph import Fusion, FusionGuard
from fuser_mlir.frontend.fusion.inputs import flattened
from fuser_mlir.frontend.fusion.python_source import function_source, input_source, script_source
from fuser_mlir.frontend.fusion.single_kernel import scheduled_executor
from fuser_mlir.frontend.ops.packing import shape_of_pairs, unpacked
from fuser_mlir.frontend.recording import reports_errors, user_location
from fuser_mlir.frontend.values import TensorView, Val, as_int, as_val
from fuser_mlir.frontend.values.descriptors import compute_tensor_descriptor, input_domain
from fuser_mlir.runtime.arrays.array_info import ArrayInfo
from fuser_mlir.runtime.arrays.kinds import describe_array, is_torch
from fuser_mlir.runtime.checks.sharded_validation import run_and_compare_shards
from fuser_mlir.runtime.checks.validation import run_and_compare
from fuser_mlir.runtime.execution.sharded import ShardedExecutor


class FusionDefinition(ManualExecution):
    """`with FusionDefinition() as fd:` opens a definition. Inputs are positional, in order.

    `approximate=False` keeps all math accurate, also where only 16 bits of it are returned.
    `autotune=True` times the schedulers' proposals on the GPU, and keeps the fastest.
    """

    ops = ops
    fec: FusionExecutorCache
    """This holds the compiled plans. It exists once `execute` or `validate` has been called."""
    _repro_inputs: list[str] | None = None

    def __init__(self, *, approximate: bool = True, autotune: bool = False) -> None:
        self._fusion = Fusion(approximate=approximate, autotune=autotune)
        self._recording = self._fusion._recording
        self._guard = FusionGuard(self._fusion)

    def __enter__(self) -> Self:
        for compiled in ("fec", "ke"):  # the definition may be about to grow
            vars(self).pop(compiled, None)
        self._guard.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._guard.__exit__()

    def __repr__(self) -> str:
        """Returns the source of a function `nvfuser_fusion(fd)` that builds the same fusion."""
        return function_source(self.fusion, FusionDefinition)

    @property
    def fusion(self) -> Fusion:
        """This is the recorded fusion, which the executors and `schedule` take."""
        return self._guard._fusion

    @classmethod
    def from_mlir(cls, text: str, *, approximate: bool = True, autotune: bool = False) -> Self:
        """Makes a definition from MLIR text, which may also be scheduled or lowered."""
        definition = cls(approximate=approximate, autotune=autotune)
        definition.define_from_mlir(text)
        return definition

    def define_from_mlir(self, text: str) -> None:
        """Fills an empty definition from MLIR text."""
        if not self._recording.is_empty:
            raise FuserError("define_from_mlir needs an empty definition", user_location())
        module = parse_module(text)
        verify_source(module)
        self._recording.load(module)

    def to_mlir(self) -> str:
        """Returns the fusion as MLIR text, with any manual schedule."""
        return print_module(self._recording.module)

    @reports_errors
    def define_tensor(
        self,
        shape: Sequence[int] | None = None,
        contiguity: bool | Sequence[bool | None] = False,
        dtype: DataType = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] | None = (),
        *,
        sizes: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        static_sizes: bool = False,
    ) -> TensorView:
        """Defines an input by a `shape`, or by the `sizes` and `strides` of an example.

        - `shape` has a size for each axis. -1 is a size that is known only at run time, and 1 is a
          broadcast.
        - `contiguity` promises that axes are dense, which allows faster kernels. It is one flag for
          all axes, or a list in memory order with `None` for each broadcast.
        - `stride_order` gives each axis its place in memory, where 0 is innermost. The default is
          row-major.
        - `is_cpu` declares a tensor of rank 0 on the host, which is passed by value.
        - `sizes` and `strides` take the place of `shape`, `contiguity` and `stride_order`. Sizes
          other than 1 are left to run time, unless `static_sizes` is set.
        """
        if shape is None and sizes is not None and strides is not None:
            contiguity, stride_order = compute_tensor_descriptor(sizes, strides)
            shape = [size if static_sizes or size == 1 else -1 for size in sizes]
        elif shape is None or sizes is not None or strides is not None:
            raise TypeError("define_tensor takes either shape, or sizes and strides")
        elif isinstance(shape, int):
            raise TypeError(f"shape is a list of sizes, such as [-1, -1], not {shape}")
        if is_cpu:
            if shape:
                raise FuserError("only a tensor of rank 0 can have is_cpu=True")
            return TensorView(self._recording.add_input(ScalarType.of(storage(dtype))), dtype)
        if dtype is DataType.Float4_e2m1fn or dtype is DataType.Float4_e2m1fn_x2:
            shape, axis = shape_of_pairs(shape, stride_order or (), dtype)
            pairs = self._input(shape, contiguity, stride_order, DType.F4E2M1X2)
            return unpacked(pairs, axis)
        return TensorView(self._input(shape, contiguity, stride_order, storage(dtype)), dtype)

    def _input(
        self,
        shape: Sequence[int],
        contiguity: bool | Sequence[bool | None],
        stride_order: Sequence[int] | None,
        dtype: DType,
    ) -> SSAValue:
        domain = input_domain(self._input_name(), shape, contiguity, stride_order or ())
        argument = self._recording.add_input(TensorType.of(domain.logical, dtype))
        set_domain(argument, domain)
        return argument

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> TensorView:
        """Defines an input like the given array, which may be of any library."""
        if is_torch(tensor) and tensor.device.type not in ("cpu", "cuda"):
            raise ValueError(f"from_pytorch: a tensor on {tensor.device} is not supported")
        try:
            info = describe_array(tensor)
        except FuserError as error:
            raise FuserError(f"from_pytorch: {error.message}", user_location()) from None
        return self._define_like(info, static_sizes)

    def _define_like(self, info: ArrayInfo, static_sizes: bool = False) -> TensorView:
        if info.dtype is DType.F4E2M1:
            message = "from_pytorch: 4-bit floats must be packed in pairs, or cast to a wider type"
            raise FuserError(message, user_location())
        return self.define_tensor(
            sizes=info.shape,
            strides=info.strides,
            dtype=DATA_TYPE_OF[info.dtype],
            static_sizes=static_sizes,
            is_cpu=not info.shape and info.cuda_device is None,
        )

    @reports_errors
    def define_scalar(
        self, value: Number | DataType | None = None, dtype: DataType | None = None
    ) -> Val:
        """Defines a constant or, given no value, a run-time input."""
        if isinstance(value, DataType):
            value, dtype = None, value
        if dtype is DataType.UInt64 and isinstance(value, int) and value >> 63 == 1:
            return Val(dtype, constant=value)
        if dtype is None or dtype is DataType.Null:
            value = as_int(value) if type(value) is int else value
            return self.define_scalar(DataType.Double) if value is None else as_val(value)
        if value is not None:
            return ops.cast(value, dtype)
        name = self._input_name() if storage(dtype) in (DType.I32, DType.I64) else None
        argument = self._recording.add_input(ScalarType.of(storage(dtype), name))
        return Val(dtype, argument, size=symbol(name) if name else None)

    @reports_errors
    def define_vector(self, size: int) -> list[Val]:
        """Defines `size` run-time inputs of the type Int, which a call may pass as one list."""
        if as_int(size) < 0:
            raise FuserError(f"the size must not be negative, as {size} is")
        return [self.define_scalar(dtype=DataType.Int) for _ in range(size)]

    add_output: Callable[..., None] = Fusion.add_output

    def execute(
        self,
        inputs: Sequence[Any],
        *,
        device: object = None,
        check_indices: bool = False,
        save_repro_inputs: bool = False,
        _enable_options: Sequence[str] = (),
        _disable_options: Sequence[str] = (),
    ) -> list[Any]:
        """Runs the fusion. The outputs are arrays of the inputs' kind, on the inputs' device.

        With `check_indices`, an index out of range raises before the fusion runs.

        That check runs a second fusion, which finds the range of each index tensor, and waits for
        the result. So a CUDA graph cannot capture such a call. Indices that come from a random op
        can be checked only if that op has `rng_seed` and `rng_offset`.
        """
        if save_repro_inputs:
            self._repro_inputs = input_source(inputs)
        if check_indices:
            self._compiled()._check_indices(inputs, device)
        if _enable_options or _disable_options:
            check_options(_enable_options, _disable_options)
        if (cache := getattr(self, "fec", None)) is None:
            cache = self._compiled()
        return cache.execute(inputs, device)

    def validate(
        self,
        inputs: Sequence[Any],
        reference_outputs: Sequence[Any] | None = None,
        device: object = None,
        **execute_kwargs: Any,
    ) -> list[Any]:
        """Executes and compares, by default with the reference evaluator. Returns the outputs.

        A float may be off by 16 units in its last place, a 16-bit float by 2 and an 8-bit float by
        1. NaN and infinities must be in place, in each part of a complex number.

        An element that is further off passes only if it is ill-conditioned. To find out, the
        evaluator runs up to 16 more times, with random errors of about 16 units in each inexact op,
        and must vary as much. This admits cancellation, any order of summation, and a tie that
        rounds the other way. An integer may differ only where such an error changes it.

        Among `reference_outputs`, `None` stands for the evaluator's value. An element passes if it
        is within those units of your reference. Otherwise it must pass the check above, and your
        reference must pass a looser one:

        - If an input or output has 16 bits or fewer, the reference may round each intermediate to
          16 bits.
        - It may use another formula, so its units are counted on the element's magnitude plus the
          output's median magnitude, of which at most 1 counts.

        Attention with dropout is refused, since the evaluator cannot know what was dropped.
        """
        compare = run_and_compare
        if isinstance(executor := self._compiled()._executor, ShardedExecutor):
            compare = partial(run_and_compare_shards, executor)
        outputs, problem = compare(
            self._recording.function,
            flattened(inputs),
            lambda: self.execute(inputs, device=device, **execute_kwargs),
            reference_outputs,
        )
        if problem:
            raise AssertionError(problem)
        return outputs

    def explain(self, inputs: Sequence[Any], *, device: object = None) -> Explanation:
        """Explains how the fusion runs for these inputs, and why. On a GPU it is timed as well.

        Neither the inputs nor the random number generator change.

        The fusion is compiled anew, whatever the caches hold, and no plan is added to them. A
        manual schedule is explained as it stands. Timing takes 512 MiB of device memory besides the
        call's own, and a copy of each overwritten input. A fusion with a device mesh is not timed,
        so one rank can explain it without the others.
        """
        return self._cache_to_explain()._explain(inputs, device)

    def repro_script_for(self, inputs: Sequence[Any] | None = None) -> str:
        """Returns a script that builds the fusion and runs it on random inputs like these."""
        random = None if inputs is None else input_source(inputs)
        return script_source(repr(self), self._recording.approximate, random)

    def last_repro_script(self) -> str:
        """Returns a script for the inputs of the latest `execute(..., save_repro_inputs=True)`."""
        if self._repro_inputs is None:
            raise AssertionError("no inputs are saved: call execute with save_repro_inputs=True")
        return script_source(repr(self), self._recording.approximate, self._repro_inputs)

    def _compiled(self) -> FusionExecutorCache:
        if not hasattr(self, "fec"):
            self._refuse_if_manual()
            self.fec = FusionExecutorCache(self.fusion)
        return self.fec

    def _cache_to_explain(self) -> FusionExecutorCache:
        """Returns the cache that would run the fusion, without storing a new one in `fec`.

        A definition that has not run stays free to use either `execute` or `manual_execute`.
        """
        if hasattr(self, "fec"):
            return self.fec
        if hasattr(self, "ke") or self._recording.heuristics is not None:
            return FusionExecutorCache._from_executor(
                self.fusion, scheduled_executor(self._recording)
            )
        return FusionExecutorCache(self.fusion)

    def _input_name(self) -> str:
        return f"s{len(self._recording.function.args)}"
