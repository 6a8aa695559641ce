"""`fuser-opt`: runs passes on an `.mlir` file and prints IR, CUDA or PTX."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import device_of
from fuser_mlir.dialects.text import print_module
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.version import NUMBER
from fuser_mlir.lowering.cuda.printer import print_cuda
from fuser_mlir.lowering.gpu.gpu_kernel import is_lowered
from fuser_mlir.pipeline import Pipeline, flatten
from fuser_mlir.runtime.cuda.nvrtc import compile_ptx
from fuser_mlir.tools.command import load_module, read_text, report, run_command, write_file
from fuser_mlir.tools.diagnostics import excerpt, expectations, surprises
from fuser_mlir.tools.pass_lists import KNOWN_PASSES, parse_passes, parse_pipeline
from fuser_mlir.tools.pass_runner import PassRunner

_SEPARATOR = "// -----"
_SUMMARIES = {
    "canonicalize": "Apply xDSL's folds and canonical forms, and remove dead ops.",
    "cse": "Merge equal ops that have no effects.",
    "dce": "Remove the ops that have no effects and whose results nothing uses.",
}
_SWITCHES = {
    ("--print-after-all", "--mlir-print-ir-after-all"): "print the IR after each pass to stderr",
    ("--mlir-print-ir-after-change",): "do so only after the passes that change it",
    ("--mlir-print-op-generic",): "print the generic form, which any MLIR tool can read",
    ("--mlir-print-debuginfo",): "print each op's location",
    ("--mlir-timing",): "print each pass's time to stderr",
    ("--split-input-file",): f"treat the parts between `{_SEPARATOR}` lines apart",
    ("--verify-diagnostics",): "succeed if the errors are those of `expected-error` comments",
}


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return run_command("fuser-opt", lambda: _run(options))


def _parser() -> argparse.ArgumentParser:
    width = max(map(len, KNOWN_PASSES))

    def listing(pipelines: bool) -> str:
        chosen = (p for p in KNOWN_PASSES.values() if issubclass(p, Pipeline) == pipelines)
        return "\n".join(
            f"  {p.name:<{width}}  {_SUMMARIES.get(p.name) or (p.__doc__ or '').splitlines()[0]}"
            for p in chosen
        )

    parser = argparse.ArgumentParser(
        prog="fuser-opt",
        description="Run passes on a fusion, and print it as IR, CUDA or PTX. No GPU is needed.",
        epilog=f"pipelines:\n{listing(True)}\n\npasses, in pipeline order:\n{listing(False)}\n\n"
        "example:\n  fuser-opt f.mlir --pass 'fuser-pipeline{sizes=M=16384,N=4096}' -t cuda",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "file", nargs="?", default="-", help="an .mlir file (default: standard input)"
    )
    parser.add_argument(
        "-p",
        "--pass",
        dest="passes",
        action="append",
        default=[],
        metavar="PASS[,PASS]",
        help="passes to run, as name or name{option=value ...}; may be repeated",
    )
    parser.add_argument(
        "-t",
        "--target",
        choices=["mlir", "cuda", "ptx"],
        default="mlir",
        help="what to print (default: mlir); cuda and ptx need the whole pipeline",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, and only on success")
    parser.add_argument(
        "--pass-pipeline", metavar="'builtin.module(PASS,...)'", help="as in mlir-opt"
    )
    for names, meaning in _SWITCHES.items():
        parser.add_argument(*names, action="store_true", help=meaning)
    parser.add_argument("--version", action="version", version=f"fuser-opt {NUMBER}")
    return parser


def _passes(options: argparse.Namespace) -> list[ModulePass]:
    if options.pass_pipeline is None:
        return [pass_ for text in options.passes for pass_ in parse_passes(text)]
    if options.passes:
        raise FuserError("--pass-pipeline names all the passes, so it cannot go with --pass")
    return parse_pipeline(options.pass_pipeline)


def _run(options: argparse.Namespace) -> int:
    show = partial(
        print_module, generic=options.mlir_print_op_generic, locations=options.mlir_print_debuginfo
    )
    printing = options.print_after_all, options.mlir_print_ir_after_change
    runner = PassRunner(flatten(_passes(options)), show, *printing)
    text, name = read_text(options.file)
    results: list[str] = []

    def process(part: str) -> int:
        failure = None
        try:
            module = load_module(part, name)
            with blame(module) if options.split_input_file else nullcontext():
                runner.run(module)
            results.append(
                show(module) if options.target == "mlir" else _emit(module, options.target)
            )
        except FuserError as error:
            failure = error
        errors = [failure] if failure else []
        if options.verify_diagnostics:
            errors = surprises(expectations(part, name), failure)
        for error in errors:
            report("fuser-opt", error)
            if error.location and error.location.file == name:
                print(excerpt(part, error.location), file=sys.stderr)
        return bool(errors)

    failed, lines = False, 0
    for part in re.split(rf"(?m)^{_SEPARATOR} *$", text) if options.split_input_file else [text]:
        failed |= bool(run_command("fuser-opt", partial(process, "\n" * lines + part)))
        lines += part.count("\n")
    if options.mlir_timing:
        print(runner.timing(), file=sys.stderr)
    output = f"{_SEPARATOR}\n".join(results)
    if options.output in (None, "-"):
        sys.stdout.write(output)
    elif not failed:
        write_file(Path(options.output), output)
    return int(failed)


def _emit(module: ModuleOp, target: str) -> str:
    if not is_lowered(module):
        raise FuserError(f"-t {target} needs a fully lowered fusion: add --pass fuser-pipeline")
    source = print_cuda(module)
    return source if target == "cuda" else compile_ptx(source, device_of(module).arch)


if __name__ == "__main__":
    sys.exit(main())
