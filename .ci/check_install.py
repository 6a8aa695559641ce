"""Installs the package as a user would, into an empty environment, and tries it there.

python .ci/check_install.py                   # a wheel, built from an sdist
python .ci/check_install.py git+file://$PWD   # or anything else that pip can install
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

IN_THE_ENVIRONMENT = """
import importlib.util, sys
from importlib import metadata
import fuser_mlir

assert fuser_mlir.__file__.startswith(sys.prefix), fuser_mlir.__file__
assert not importlib.util.find_spec("torch"), "torch was installed"
assert not [name for name in sys.modules if name.startswith("cuda")], "the import loads CUDA"
installed = metadata.distribution("fuser-mlir")
assert installed.version == fuser_mlir.__version__
assert {"py.typed", "LICENSE"} <= {file.name for file in installed.files}
assert installed.metadata["License-Expression"] == "BSD-3-Clause"
assert installed.entry_points.select(group="torch_dynamo_backends", name="fuser_mlir")
"""


def run(*command: object, folder: Path, stdin: str = "") -> str:
    """The command's output. It sees nothing of the checkout, and shares no cache."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    environment["FUSER_CACHE_DIR"] = ""
    words = list(map(str, command))
    done = subprocess.run(
        words, cwd=folder, env=environment, input=stdin, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build_wheel(folder: Path) -> Path:
    """From a copy, because setuptools writes into the tree that it builds."""
    products = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    source = shutil.copytree(ROOT, folder / "source", ignore=products)
    files = {str(f.relative_to(source)) for f in source.glob("fuser_mlir/**/*") if f.is_file()}
    run(sys.executable, "-m", "build", "--outdir", "dist", source, folder=folder)
    (wheel,) = folder.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    if differing := shipped ^ files:
        sys.exit(f"the wheel and fuser_mlir/ differ in {', '.join(sorted(differing))}")
    return wheel


def check(package: object, folder: Path) -> None:
    venv.create(folder / "environment")
    tools = folder / "environment" / "bin"
    install = ["-m", "pip", "--python", tools / "python", "install", "--no-compile", package]
    run(sys.executable, *install, folder=folder)
    example = shutil.copy(ROOT / "examples" / "layer_norm.mlir", folder)

    run(tools / "python", "-c", IN_THE_ENVIRONMENT, folder=folder)
    print(run(tools / "fuser-run", example, "--sizes", "M=8", folder=folder), end="")
    lowered = run(tools / "xdsl-opt", example, "-p", "fuser-pipeline", folder=folder)
    if ".entry" not in run(tools / "fuser-opt", "-t", "ptx", folder=folder, stdin=lowered):
        sys.exit("NVRTC made no kernel of what xdsl-opt lowered")

    # PyTorch for CUDA 12.6 pins these.
    cuda_12 = "cuda-bindings==12.9.4", "nvidia-cuda-nvrtc-cu12==12.6.*"
    run(sys.executable, *install, *cuda_12, folder=folder)
    if "release 12.6" not in run(tools / "fuser-opt", "-t", "ptx", folder=folder, stdin=lowered):
        sys.exit("the NVRTC of CUDA 12 made no kernel")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check(sys.argv[1] if sys.argv[1:] else build_wheel(Path(temporary)), Path(temporary))
    print("the installed package works")
