"""Verifies a module, and points each failure at its op."""

from collections.abc import Iterable

from xdsl.dialects import gpu
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import DiagnosticException

from fuser_mlir.analysis.attribute_checks import (
    ON_ARGUMENT,
    ON_FUNCTION,
    ON_MODULE,
    verify_attributes,
)
from fuser_mlir.analysis.size_symbols import (
    bound_symbols,
    op_symbols,
    stride_symbols,
    type_symbols,
    verify_example,
)
from fuser_mlir.dialects import host, loop, sched
from fuser_mlir.dialects.fuser import (
    BroadcastOp,
    CastOp,
    ConstantOp,
    CopyOp,
    DrawOp,
    ElementwiseOp,
    ReshapeOp,
    TensorOp,
    domain_of,
    type_of,
)
from fuser_mlir.dialects.inspection import expressions, ops_within, signature
from fuser_mlir.dialects.locations import blame, location_of
from fuser_mlir.dialects.program import LAUNCH, functions, main_function, read_sizes
from fuser_mlir.domain.axes.iter_domain import IterType
from fuser_mlir.domain.axes.mesh import DEVICE
from fuser_mlir.domain.axes.verify import verify_domain
from fuser_mlir.domain.memo import by_identity
from fuser_mlir.domain.symbolic.sizes import address_symbol
from fuser_mlir.errors import FuserError

# The checks of these ops see only their types and parameters, unless they end a block.
_PLAIN_OPS = (BroadcastOp, CastOp, ConstantOp, CopyOp, ElementwiseOp, ReshapeOp)
_PLAIN_DIALECTS = ("arith.", "math.", "complex.", "memref.", "vector.", "loop.", "nv.")


def verify_module(module: ModuleOp) -> None:
    """Runs xDSL's checks on each op, and those it leaves out: dominance, domains and sizes."""
    _verify_op(module, set())
    with blame(module):
        verify_attributes(module.attributes, ON_MODULE)
    sizes = read_sizes(module)
    # Once passes have relied on a computed size, its math is gone and its example stands for it.
    defined = {*sizes.definitions, *(sizes.example if sizes.guards else ())}
    fusions = [function for function in functions(module) if _is_fusion(function)]
    for function in sorted(fusions, key=lambda function: function.sym_visibility is not None):
        with blame(function):
            _verify_signature(function, sizes.definitions)
            symbols = bound_symbols(function)
            if function.sym_visibility is None:
                defined |= symbols | stride_symbols(function)
            _verify_fusion(function, defined | symbols)
    _verify_references(module)
    for kernel in functions(module):
        if not _is_fusion(kernel):
            counting = ops_within(kernel, (loop.ForOp, loop.BindOp))
            _verify_counters(kernel, {op.counter.data for op in counting})


def verify_source(module: ModuleOp) -> None:
    """Verifies a module that was read from text, whose `fuser.sizes` may hold a mistake."""
    verify_module(module)
    sizes = read_sizes(module)
    if sizes.guards or not sizes.example:  # with guards, passes may have settled or renamed sizes
        return
    with blame(module):
        main = main_function(module)
        addresses = (address_symbol(argument.index).text for argument in main.args)
        others = {DEVICE.text, *addresses, *stride_symbols(main)}
        verify_example(main, {name: v for name, v in sizes.example.items() if name not in others})


def _verify_op(op: Operation, visible: set[SSAValue]) -> None:
    with blame(op):
        if not visible.issuperset(op.operands):
            raise FuserError(f"{op.name} uses a value before its definition, or outside its region")
        if not op.regions:
            is_plain = isinstance(op, _PLAIN_OPS) or op.name.startswith(_PLAIN_DIALECTS)
            return _verify_alike_once(op) if is_plain and op.next_op else _verify_by_xdsl(op)
        if isinstance(op, FuncOp) and len(op.body.blocks) == 1 and op.get_return_op() is None:
            raise FuserError("a function ends in func.return")
        for block in (block for region in op.regions for block in region.blocks):
            _verify_block(block, set() if isinstance(op, FuncOp) else visible)
        _verify_by_xdsl(op)


def _verify_by_xdsl(op: Operation) -> None:
    try:
        op.verify(verify_nested_ops=False)
    except DiagnosticException as error:
        problem = str(error).strip().partition("\n")[0]
        raise FuserError(f"{op.name}: {problem}") from None


_verify_alike_once = by_identity(_verify_by_xdsl, key=lambda op: (*signature(op), *op.successors))


def _verify_block(block: Block, outer: set[SSAValue]) -> None:
    visible = {*outer, *block.args}
    for op in block.ops:
        _verify_op(op, visible)
        visible.update(op.results)


def _is_fusion(function: FuncOp) -> bool:
    """Returns whether a function works on tensors. Only kernels do not, and have a geometry."""
    return LAUNCH not in function.attributes


def _verify_signature(function: FuncOp, defined: Iterable[str]) -> None:
    if len(function.body.blocks) != 1 or function.get_return_op() is None:
        raise FuserError("a fusion is one block that ends in func.return")
    if function.arg_attrs is not None and len(function.arg_attrs) != len(function.args):
        raise FuserError("arg_attrs needs one entry for each argument")
    verify_attributes(function.attributes, ON_FUNCTION)
    for argument in function.args:
        with blame(argument):
            if function.arg_attrs is not None:
                verify_attributes(function.arg_attrs.data[argument.index].data, ON_ARGUMENT)
            if type_of(argument).logical != type_of(argument).visible:
                raise FuserError("an input has no reduction axes")
            if any(axis.kind is IterType.SYMBOLIC for axis in type_of(argument).logical):
                raise FuserError("an input has no symbolic axes: name its extent instead")
            verify_domain(domain_of(argument))
    for name in bound_symbols(function).difference(defined):
        if not name.isidentifier() and function.sym_visibility is None:
            raise FuserError(f"the size name {name} may hold only letters, digits and underscores")


def _verify_fusion(function: FuncOp, symbols: set[str]) -> None:
    def check_symbols(used: set[str]) -> None:
        if unknown := used - symbols:
            raise FuserError(f"no input gives the size {min(unknown)} a value")

    check_symbols({name for argument in function.args for name in type_symbols(argument.type)})
    for op in function.body.block.ops:
        with blame(op):
            if not isinstance(op, TensorOp | DrawOp | sched.SchedOp | ReturnOp | host.HostOp):
                raise FuserError(f"{op.name} cannot stand in a fusion")
            verify_attributes(op.attributes, {})
            check_symbols(op_symbols(op))
        if isinstance(op, TensorOp) and op.domain is not None:
            with blame(op.result):
                verify_domain(domain_of(op.result))


def _verify_references(module: ModuleOp) -> None:
    """Each call and each launch names a function that exists."""
    kernels = [
        op for holder in module.ops if isinstance(holder, gpu.ModuleOp) for op in holder.body.ops
    ]
    defined = (op for op in (*module.ops, *kernels) if isinstance(op, FuncOp | gpu.FuncOp))
    names = {function.sym_name.data for function in defined}
    for op in (op for function in functions(module) for op in function.body.ops):
        if isinstance(op, host.CallOp | host.LaunchOp):
            target = op.callee if isinstance(op, host.CallOp) else op.kernel
            if target.root_reference.data not in names:
                raise FuserError(f"{op.name}: there is no function {target}", location_of(op))


def _verify_counters(op: Operation, unbound: set[str]) -> None:
    """A loop's counter is known in its body, and a bound symbol in the rest of its block."""
    if stray := [name for value in expressions(op) for name in value.symbols & unbound]:
        raise FuserError(f"{op.name} uses {min(stray)} outside its scope", location_of(op))
    for block in (block for region in op.regions for block in region.blocks):
        inside = unbound - {op.counter.data} if isinstance(op, loop.ForOp) else unbound
        for nested in block.ops:
            _verify_counters(nested, inside)
            if isinstance(nested, loop.BindOp):
                inside = inside - {nested.counter.data}
