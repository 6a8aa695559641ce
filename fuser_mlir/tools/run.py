"""`fuser-run`: runs an `.mlir` file, checks its results, and reports on each kernel."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.size_symbols import bound_symbols
from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.dialects import host
from fuser_mlir.dialects.program import main_function, read_sizes
from fuser_mlir.errors import FuserError
from fuser_mlir.explanation import explain
from fuser_mlir.explanation.text import as_brief
from fuser_mlir.pipeline import ConfigurePass, run_passes
from fuser_mlir.progress import progress
from fuser_mlir.rewrites.restate_guards import restate_guards
from fuser_mlir.runtime.checks.validation import run_and_compare
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.tools.command import load_module, read_text, run_command, write_file
from fuser_mlir.tools.inputs import load_arrays, load_inputs, random_inputs

DEFAULT_SIZE = 128
MISMATCH, FAILURE = 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fuser-run",
        description="Run a fusion, check its results, and report on its kernels.",
        epilog=f"The exit status is {MISMATCH} for a wrong result and {FAILURE} for other errors.",
        allow_abbrev=False,
    )
    parser.add_argument("file", help="an .mlir file, or - for standard input")
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT.npy",
        help="one for each input (default: random)",
    )
    parser.add_argument(
        "--sizes",
        action="append",
        default=[],
        metavar="M=512,N=64",
        help=f"run-time sizes of random inputs (default: those in the file, else {DEFAULT_SIZE})",
    )
    parser.add_argument(
        "--expect",
        nargs="+",
        metavar="OUTPUT.npy",
        help="one for each output, to compare with (default: the reference evaluator's)",
    )
    parser.add_argument(
        "--reference",
        metavar="SOURCE.mlir",
        help="the fusion that a segmented, scheduled or lowered file was compiled from",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the random inputs (default: 0)")
    parser.add_argument(
        "--device",
        help="cuda, cuda:N, simulator, simulator:a100 or simulator:tiny (default: a GPU, if any)",
    )
    parser.add_argument("--accurate", action="store_true", help="use no hardware approximations")
    parser.add_argument(
        "--explain",
        action="store_true",
        help="say why each segment ends where it does, and what each scheduler answered",
    )
    parser.add_argument(
        "--report",
        type=_report_path,
        metavar="OUT.html",
        help="write that as a page, with the axis transforms, the IR after each pass and the CUDA",
    )
    options = parser.parse_intermixed_args(argv)
    return run_command("fuser-run", lambda: _run(options), FAILURE)


def _report_path(text: str) -> Path:
    """Refuses an input's name, which `--report` would overwrite if its own were forgotten."""
    if (path := Path(text)).suffix in (".mlir", ".npy"):
        raise argparse.ArgumentTypeError(
            f"{text} is not the name of a page: give one like out.html"
        )
    return path


def _run(options: argparse.Namespace) -> int:
    module = load_module(*read_text(options.file))
    function = _math_of(module, options.reference)
    restate_guards(module)
    inputs = _inputs(module, function, options)
    expected = _expected(function, options)
    executor = Executor(module, approximate=not options.accurate)
    if not _is_compiled(module):
        explanation = explain(executor, inputs, options.device)
        print(explanation if options.explain else as_brief(explanation), flush=True)
        if options.report:
            write_file(options.report, explanation.to_html())
    elif options.explain or options.report:
        raise FuserError("--explain and --report need a fusion that is not segmented yet")
    with progress("running and checking"):
        outputs, problem = run_and_compare(
            function, inputs, lambda: executor.run(inputs, options.device), expected
        )
    if problem:
        print(f"MISMATCH in {problem}")
        return MISMATCH
    oracle = "the files" if expected else "the reference evaluator"
    print(f"ok: {len(outputs)} output(s) match {oracle}")
    if updates := Subgraph.of(function).updates:
        print(f"ok: {len(updates)} overwritten input(s) match the reference evaluator")
    return 0


def _is_compiled(module: ModuleOp) -> bool:
    return any(isinstance(op, host.HostOp) for op in main_function(module).body.block.ops)


def _math_of(module: ModuleOp, reference: str | None) -> FuncOp:
    """Returns the function that says what the results should be."""
    source = load_module(*read_text(reference)) if reference else module
    if _is_compiled(source):
        raise FuserError(
            f"{reference or 'the fusion'} is already segmented, so it has no math to check: "
            "name the file that it was compiled from with --reference"
        )
    return main_function(source)


def _inputs(module: ModuleOp, function: FuncOp, options: argparse.Namespace) -> list[Any]:
    if options.inputs:
        if options.sizes:
            raise FuserError(
                f"--sizes is for random inputs, but {options.inputs[0]} names an input file "
                "(several sizes are written M=4,N=8)"
            )
        return load_inputs(function, options.inputs)
    run_passes(module, [ConfigurePass(",".join(options.sizes))])
    sizes = dict.fromkeys(bound_symbols(function), DEFAULT_SIZE) | read_sizes(module).example
    return random_inputs(function, sizes, abs(options.seed))


def _expected(function: FuncOp, options: argparse.Namespace) -> list[Any] | None:
    if not options.expect:
        return None
    if function.args and not options.inputs:
        raise FuserError("--expect needs input files: name them before it")
    returned = function.get_return_op()
    assert returned is not None
    if (count := len(returned.operands)) != len(options.expect):
        raise FuserError(
            f"the fusion has {count} output(s), but --expect got {len(options.expect)} file(s)"
        )
    return load_arrays(options.expect, returned.operands)


if __name__ == "__main__":
    sys.exit(main())
