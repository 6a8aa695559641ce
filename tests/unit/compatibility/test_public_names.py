"""`public_names.txt` is what the package offers. A name joins or leaves it on purpose."""

import contextlib
import dataclasses
import inspect
import re
from pathlib import Path

import fuser_mlir
from fuser_mlir import torch_backend
from fuser_mlir.frontend.tracing.jit import JitFunction
from fuser_mlir.pipeline import PASSES
from fuser_mlir.tools import opt, run
from fuser_mlir.torch_backend import report

UNEXPORTED = {
    "JitFunction": JitFunction,
    "torch_backend.CompiledGraph": report.CompiledGraph,
    "torch_backend.Fused": report.Fused,
    "torch_backend.Left": report.Left,
}
"""`jit` returns these classes, or a `Report` holds them, but no `__all__` names them."""
ONLY_RETURNED = """BroadcastOp Explanation Expr HeuristicParams IterDomain MatmulParams Merge
PointwiseParams ReductionParams ReshapeOp Split SqueezeOp TensorDomain TensorView Val idm.ValGraph
multidevice.Sharding""".split()
"""Users get these from the package, so their constructors are its own affair."""


def names_in(path, owner):
    """A line for a function with its parameters, and for a class or a module with its members."""
    if inspect.ismodule(owner):
        for name in owner.__all__:  # `vars`, because reading a lazy attribute would import torch
            yield from names_in(f"{path}.{name}".lstrip("."), vars(owner).get(name))
    elif inspect.isclass(owner):
        yield path if path in (*ONLY_RETURNED, *UNEXPORTED) else path + parameters(owner.__init__)
        fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        bases = [base for base in owner.__mro__ if base.__module__.startswith("fuser_mlir")]
        members = {name: item for base in bases[::-1] for name, item in vars(base).items()}
        for name, item in (dict.fromkeys(field.name for field in fields) | members).items():
            if not name.startswith("_"):
                yield f"{path}.{name}{parameters(getattr(item, '__func__', item))}"
    else:
        yield path + parameters(owner)


def parameters(function):
    if not inspect.isfunction(function) or not function.__module__.startswith("fuser_mlir"):
        return ""
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]
    return f"({', '.join(names)})"


def command_lines(capsys):
    for name, tool in ("fuser-opt", opt), ("fuser-run", run):
        with contextlib.suppress(SystemExit):
            tool.main(["--help"])
        for flag in set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", capsys.readouterr().out)):
            yield f"{name} {flag}"
    for name, each in PASSES.items():
        options = " ".join(field.name for field in dataclasses.fields(each))
        yield f"fuser-opt --pass {name}" + f"{{{options}}}" * bool(options)


def test_the_list_is_what_the_package_offers(capsys):
    offered = {
        *names_in("", fuser_mlir),
        *names_in("torch_backend", torch_backend),
        *command_lines(capsys),
    }
    offered |= {name for path, kind in UNEXPORTED.items() for name in names_in(path, kind)}
    listed = set(Path(__file__).with_name("public_names.txt").read_text().splitlines())
    assert sorted(listed - offered) == [], "these were promised"
    assert sorted(offered - listed) == [], "list these, or make them private"
