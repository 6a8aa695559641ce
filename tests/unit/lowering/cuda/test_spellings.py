"""Each row of the CUDA spellings is pinned by a CHECK line in `tests/filecheck/lowering/cuda/`."""

import re

import pytest

from fuser_mlir.dialects.text import parse_module
from fuser_mlir.lowering.cuda import spellings
from fuser_mlir.lowering.cuda.printer import print_cuda
from tests.support.paths import ROOT

FOLDER = ROOT / "tests" / "filecheck" / "lowering" / "cuda"
FILES = [path.read_text() for path in sorted(FOLDER.glob("*_spellings.mlir"))]
TAG = re.compile(r"/\*(\d+)\*/")


def check_lines(text):
    return set(re.findall(r"// CHECK(?:-NEXT)?: (.*)", text))


@pytest.mark.parametrize(
    "name", ["EXPRESSIONS", "SPECIAL_EXPRESSIONS", "STATEMENTS", "COMPARISONS"]
)
def test_each_row_prints_a_line_that_is_checked(name, monkeypatch):
    table = getattr(spellings, name)
    rows, pinned = list(table), set()
    for number, row in enumerate(rows):
        monkeypatch.setitem(table, row, f"{table[row]}/*{number}*/")
    for text in FILES:
        checks = check_lines(text)
        for line in print_cuda(parse_module(text)).splitlines():
            if re.sub(r" v\d+ =", " {{v[0-9]+}} =", TAG.sub("", line)).strip() in checks:
                pinned.update(rows[int(number)] for number in TAG.findall(line))
    assert [row for row in rows if row not in pinned] == []


def test_each_type_declares_a_value_that_is_checked():
    declared = {line.partition(" {{")[0] for text in FILES for line in check_lines(text)}
    assert set(spellings.C_TYPES.values()) - declared == set()
