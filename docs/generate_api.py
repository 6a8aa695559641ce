"""Builds the API reference from the docstrings with pdoc: `python docs/generate_api.py FOLDER`.

It fails if a public name is not in the site, or if a class or a function has no docstring.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from types import ModuleType

from pdoc import doc, doc_ast, render

import fuser_mlir
from fuser_mlir import torch_backend
from fuser_mlir.explanation import records
from fuser_mlir.frontend import enums
from fuser_mlir.frontend.execution.profiler import FusionProfile, KernelProfile
from fuser_mlir.frontend.tracing.jit import JitFunction
from fuser_mlir.torch_backend.report import CompiledGraph, Fused, Left

_LIST = Path(__file__).parents[1] / "tests" / "unit" / "compatibility" / "public_names.txt"
_LINES = [line for line in _LIST.read_text("utf-8").splitlines() if not line.startswith("fuser-")]
_PUBLIC = {f"fuser_mlir.{line.partition('(')[0]}" for line in _LINES}
_CALLABLE = {f"fuser_mlir.{line.partition('(')[0]}" for line in _LINES if "(" in line}
_PARTS_OF_AN_EXPLANATION = [
    kind for kind in vars(records).values() if is_dataclass(kind) and kind is not records.Findings
]


def modules() -> dict[str, doc.Module]:
    """Returns each module under the name by which users reach it."""
    found = [
        _renamed("fuser_mlir", fuser_mlir, JitFunction, FusionProfile, KernelProfile),
        _renamed("fuser_mlir.ops", fuser_mlir.ops),
        _renamed("fuser_mlir.schedule", fuser_mlir.schedule),
        _renamed("fuser_mlir.idm", fuser_mlir.idm),
        _renamed("fuser_mlir.explanation", records, *_PARTS_OF_AN_EXPLANATION),
        fuser_mlir.multidevice,
        fuser_mlir.pytorch_utils,
        _renamed("fuser_mlir.torch_backend", torch_backend, CompiledGraph, Fused, Left),
    ]
    pages = {module.__name__: doc.Module(module) for module in found}
    for page in pages.values():
        for item in _items(page):
            _complete(item)
    root, *others = pages.values()
    root.submodules = others
    return pages


def _renamed(name: str, module: ModuleType, *returned: type) -> ModuleType:
    """Copies a module's public names, and adds classes that it returns but does not export."""
    members = {key: getattr(module, key) for key in getattr(module, "__all__", ())}
    members = {key: item for key, item in members.items() if not inspect.ismodule(item)}
    members |= {kind.__name__: kind for kind in returned}
    names = ", ".join(f"`{kind.__name__}`" for kind in returned)
    note = f"\n\nThese classes are only returned, and not imported by name: {names}." * bool(names)
    copy = ModuleType(name, f"{module.__doc__}{note}")
    vars(copy).update(members, __all__=list(members))
    return copy


def _items(namespace: doc.Namespace) -> Iterator[doc.Doc]:
    for item in namespace.members.values():
        if not item.name.startswith("_"):
            yield item
            if isinstance(item, doc.Class):
                yield from _items(item)


def _complete(item: doc.Doc) -> None:
    if isinstance(item, doc.Class):
        item.inherited_members, item.own_members = {}, list(_members(item))
        # An enum that is made by a call has its docstring after the assignment.
        item.docstring = doc_ast.walk_tree(enums).var_docstrings.get(item.name, item.docstring)
    item.docstring = re.sub(r"\[(.*?)\]\((\S+\.md)\S*\)", r"\1 (see `docs/\2`)", item.docstring)


def _members(owner: doc.Class) -> Iterator[doc.Doc]:
    """Includes what internal base classes define, and leaves out internal constructors."""
    for name, member in owner.members.items():
        if name == "__init__" and owner.fullname not in _CALLABLE:
            continue
        if isinstance(member, doc.Function) and inspect.isfunction(getattr(owner.obj, name)):
            # A descriptor of our own, as on `TensorView.size`, would show in place of its method.
            method = getattr(owner.obj, name)
            member = doc.Function(member.modulename, member.qualname, method, member.taken_from)
            _complete(member)
        if member.taken_from[0].startswith("fuser_mlir"):
            yield member
    for name, module in inspect.getmembers(owner.obj, inspect.ismodule):  # such as `fd.ops`
        yield doc.Variable(
            owner.modulename,
            f"{owner.qualname}.{name}",
            taken_from=owner.taken_from,
            docstring=f"This is the module `fuser_mlir.{module.__name__.rpartition('.')[2]}`.",
        )


def _is_undocumented(item: doc.Doc) -> bool:
    """Fields and the members of enums are described by their class."""
    is_property = isinstance(item, doc.Variable) and item.source.lstrip().startswith("@")
    return not item.docstring and (is_property or not isinstance(item, doc.Variable))


def main(folder: Path) -> list[str]:
    """Writes the site, and returns what is wrong with it."""
    pages, shown = modules(), set()
    render.configure(docformat="markdown", show_source=False)
    files = {"index.html": render.html_index(pages), "search.js": render.search_index(pages)}
    for name, page in pages.items():
        files[f"{name.replace('.', '/')}.html"] = html = render.html_module(page, pages)
        shown |= {f"{name}.{anchor}" for anchor in re.findall(r' id="([\w.]+)"', html)}
    for file, text in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(text, "utf-8")
    items = (item for page in pages.values() for item in _items(page) if item.fullname in shown)
    return [
        *(f"{name} is not in the reference" for name in sorted(_PUBLIC - shown)),
        *(f"{item.fullname} has no docstring" for item in items if _is_undocumented(item)),
    ]


if __name__ == "__main__":
    sys.exit("\n".join(main(Path(sys.argv[1]))) or None)
