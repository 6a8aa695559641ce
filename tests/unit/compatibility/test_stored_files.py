"""Files as a release wrote them. They are never edited, since later releases must read them."""

import re
from pathlib import Path

import pytest

from fuser_mlir.tools import opt, run

STORED = Path(__file__).with_name("stored")


def op_names(text):
    return re.findall(r'^ *(?:%[^=\n]*= )?"?(\w+\.\w+)', text, re.M)


@pytest.mark.parametrize("file", sorted(STORED.glob("*.mlir")), ids=lambda file: file.name)
def test_it_opens_whole_and_compiles(file, capsys):
    assert opt.main([str(file)]) == 0
    assert op_names(capsys.readouterr().out) == op_names(file.read_text()) != []
    assert opt.main([str(file), "-p", "fuser-pipeline", "-t", "cuda"]) == 0
    assert "__global__" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["from_the_builder.mlir", "with_sched_ops.mlir"])
def test_it_runs_and_agrees_with_the_reference(name):
    assert run.main([str(STORED / name)]) == 0
