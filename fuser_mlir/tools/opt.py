"""`fuser-opt`: runs passes on an `.mlir` file and prints IR, CUDA or PTX."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import device_of
from fuser_mlir.dialects.text import print_module
from fuser_mlir.errors import FuserError
from fuser_mlir.lowering.cuda.printer import print_cuda
from fuser_mlir.lowering.gpu.gpu_kernel import is_lowered
from fuser_mlir.pipeline import PASSES, Pipeline, flatten, pass_progress, run_passes
from fuser_mlir.progress import say
from fuser_mlir.runtime.cuda.nvrtc import compile_ptx
from fuser_mlir.tools.command import load_module, read_text, run_command, write_file
from fuser_mlir.tools.pass_lists import parse_passes

_SEPARATOR = "// -----"


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return run_command("fuser-opt", lambda: _run(options))


def _parser() -> argparse.ArgumentParser:
    width = max(map(len, PASSES))

    def listing(pipelines: bool) -> str:
        chosen = (p for p in PASSES.values() if issubclass(p, Pipeline) == pipelines)
        return "\n".join(
            f"  {p.name:<{width}}  {(p.__doc__ or '').splitlines()[0]}" for p in chosen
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
        "--print-after-all",
        action="store_true",
        help="print the IR after each pass to standard error",
    )
    parser.add_argument(
        "--split-input-file",
        action="store_true",
        help=f"treat the parts between `{_SEPARATOR}` lines apart",
    )
    return parser


def _run(options: argparse.Namespace) -> int:
    passes = flatten([pass_ for text in options.passes for pass_ in parse_passes(text)])
    text, name = read_text(options.file)
    results: list[str] = []

    def process(part: str) -> int:
        module = load_module(part, name)
        in_part = blame(module) if options.split_input_file else nullcontext()
        with in_part, pass_progress("compiling"):
            for pass_ in passes:
                run_passes(module, [pass_], verify=True)
                if options.print_after_all:
                    say(f"// after {pass_.name}\n{print_module(module)}", file=sys.stderr)
        results.append(_emit(module, options.target))
        return 0

    failed, lines = False, 0
    for part in re.split(rf"(?m)^{_SEPARATOR} *$", text) if options.split_input_file else [text]:
        failed |= bool(run_command("fuser-opt", partial(process, "\n" * lines + part)))
        lines += part.count("\n")
    output = f"{_SEPARATOR}\n".join(results)
    if options.output in (None, "-"):
        sys.stdout.write(output)
    elif not failed:
        write_file(Path(options.output), output)
    return int(failed)


def _emit(module: ModuleOp, target: str) -> str:
    if target == "mlir":
        return print_module(module)
    if not is_lowered(module):
        raise FuserError(f"-t {target} needs a fully lowered fusion: add --pass fuser-pipeline")
    source = print_cuda(module)
    return source if target == "cuda" else compile_ptx(source, device_of(module).arch)


if __name__ == "__main__":
    sys.exit(main())
