"""The page has every part, loads nothing, and keeps a user's text as text."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from fuser_mlir import FusionDefinition, jit, ops
from fuser_mlir.dialects.text import parse_module
from fuser_mlir.pipeline import FuserPipeline, flatten
from tests.support.defining import normal

X = normal(16, 64)
NAME = "</title><script>é()</script>"
FILE = '"><img src=x>é.py'
SCRIPT = """\
x = fd.from_pytorch(X)
total = fd.ops.sum(x, [1], keepdim=True)  # </pre><img src=y> &amp; \x1b[2J é
y = fd.ops.matmul(fd.ops.div(x, total), fd.ops.permute(x, [1, 0]))
fd.add_output(fd.ops.reshape(fd.ops.add(y, total), [4, 64]))
"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self._open = [], []
        self.feed(text)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.elements.append(element := {"tag": tag, "text": "", "class": "", **dict(attributes)})
        self._open += [element] * (tag not in ("meta", "input"))

    def handle_endtag(self, tag):
        assert self._open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self._open:
            element["text"] += data

    def find(self, tag, kind=None):
        return [e for e in self.elements if e["tag"] == tag and kind in (None, *e["class"].split())]

    def texts(self, tag, kind=None):
        return [element["text"] for element in self.find(tag, kind)]


@pytest.fixture(scope="module")
def explanation(tmp_path_factory):
    (path := Path(tmp_path_factory.mktemp("page"), FILE)).write_text(SCRIPT, "utf-8")
    with FusionDefinition() as fd:
        exec(compile(SCRIPT, str(path), "exec"))
    fd._recording.function.sym_name = type(fd._recording.function.sym_name)(NAME)
    return fd.explain([X], device="simulator")


@pytest.fixture(scope="module")
def page(explanation):
    assert (text := explanation.to_html()).isascii()
    return Page(text)


def test_names_paths_and_source_stay_text(page, explanation):
    assert page.texts("h1") == [NAME]
    assert len(page.find("script")) == 1 and not page.find("img")
    assert f"{FILE}:2" in page.texts("td", "place")
    assert any(text.endswith("</pre><img src=y> &amp; \\x1b[2J é") for text in page.texts("td"))
    assert "\x1b" not in str(explanation)


def test_it_loads_nothing_and_every_link_has_a_target(page):
    names = {"#" + element.get("id", "") for element in page.elements}
    assert {e["href"] for e in page.elements if "href" in e} <= names
    assert not any("src" in element for element in page.elements)
    assert not re.search(r"url\(|@import|://", "".join(page.texts("style") + page.texts("script")))


def test_the_graph_has_each_segment_and_edge(page):
    assert [node["data-segment"] for node in page.find("a", "node")] == ["0", "1", "2"]
    assert sorted(edge["data-ends"] for edge in page.find("a", "edge")) == ["0-1", "0-2", "1-2"]


def test_the_trees_show_transforms_and_parallel_types(page, explanation):
    vector = explanation.segments[0].parameters["vector"]
    assert {f"split by {vector}", "merge"} <= set(page.texts("text", "joint"))
    assert {"BIDx", "TIDx", "Vectorize"} <= set(page.texts("text", "kind"))
    assert {"root → logical", "logical → loop"} <= set(page.texts("h5"))
    assert "in registers" in page.texts("p", "note")


def test_each_pass_is_listed_and_its_ir_is_whole(page, explanation):
    listed = page.texts("nav")[1]
    assert re.search(".*".join(each.name for each in flatten([FuserPipeline()])), listed)
    sources = list(dict.fromkeys(k.cuda for s in explanation.segments for k in s.kernels))
    listings = page.texts("pre")
    stages, cuda = listings[: -len(sources)], listings[-len(sources) :]
    assert cuda == sources and len(set(stages)) == len(stages) == len(page.find("article", "stage"))
    assert "fuser.matmul" in stages[0] and "gpu.func" in stages[-1]
    parse_module(stages[-1])


def test_it_leads_with_the_boundary_that_the_most_bytes_cross():
    @jit
    def gram(é, pair):
        small, large = ops.segment_set(é.sum(0)), ops.segment_set(pair[0] * pair[1]["by"])
        return large + small

    explanation = gram.explain(X, (X, {"by": X}))
    assert [tensor.name for tensor in explanation.inputs] == ["%t0", "%pair.0", "%pair.1.by"]
    page = Page(explanation.to_html())
    (lead,) = page.texts("p", "costliest")
    assert "4.1 kB" in lead and "segment_set" in lead
    assert "%pair.1.by" in page.texts("p", "signature")[0]
