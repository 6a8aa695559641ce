"""A `fuser.choice` that a person edits gives the right result, or an error that names the cause."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fuser_mlir import FuserError
from fuser_mlir.dialects.text import parse_module, print_module
from fuser_mlir.runtime.execution.executor import Executor
from fuser_mlir.target.device import DEVICES
from tests.support.defining import define, normal

CHOICE = re.compile(r"(?<=#fuser\.choice<).*?(?=>)")


def norm_backward(ops, x):
    return [x - ops.sum(x * x, [1], True), ops.sum(x, [0])]


FUSIONS = {
    "pointwise": (lambda ops, x: ops.neg(x), (9, 24)),
    "transpose": (lambda ops, x: ops.reshape(ops.permute(x, [1, 0]), [-1]), (40, 24)),
    "window": (lambda ops, x: ops.max_pool(x, [3, 3], 2, 1), (3, 9, 16)),
    "reduction": (lambda ops, x: ops.sum(x, [1]), (5, 131)),
    "inner_persistent": (lambda ops, x: x - ops.max(x, [1], True), (5, 70)),
    "outer_persistent": (lambda ops, x: x - ops.max(x, [0], True), (40, 16)),
    "inner_outer_persistent": (norm_backward, (20, 64)),
    "scan": (lambda ops, x: ops.cumsum(x, 1), (5, 200)),
    "sort": (lambda ops, x: ops.sort(x, 1)[0], (5, 50)),
}


def chosen(name):
    """Returns the text after `choose-schedules`, the input, and the results."""
    build, shape = FUSIONS[name]
    fd = define(build, x := normal(*shape))
    executor = Executor(parse_module(fd.to_mlir()))
    _, sizes = executor.bind([x], "simulator")
    text = print_module(executor.lower(DEVICES["h100"], sizes, "choose-schedules"))
    return text, x, fd.execute([x], device="simulator")


def run(text, choice, x):
    return Executor(parse_module(CHOICE.sub(choice, text), "edited.mlir")).run([x], "simulator")


def edits(choice):
    """Yields the choice with each flag turned over, and with each number changed to 3."""
    for found in re.finditer(r"\b(\d+|true|false)\b", choice):
        new = {"true": "false", "false": "true"}.get(found[0], "3")
        yield choice[: found.start()] + new + choice[found.end() :]


@pytest.mark.parametrize("name", FUSIONS)
def test_an_edit_is_right_or_refused(name):
    text, x, expected = chosen(name)
    (choice,) = CHOICE.findall(text)
    assert choice.startswith(f"{name},")
    accepted = []
    for edited in (choice, *edits(choice)):
        try:
            results = run(text, edited, x)
        except FuserError:
            continue
        accepted.append(edited)
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, err_msg=edited)
    assert accepted[0] == choice and len(accepted) > 1


@pytest.mark.parametrize(
    "name, choice, message",
    [
        ("pointwise", "fast", "names no scheduler: fast is not among communication, library"),
        ("pointwise", "pointwise, vector = 4", "needs a value for threads"),
        ("pointwise", "pointwise, lanes = 4", "has no parameter lanes: it takes vector, threads"),
        ("pointwise", "pointwise, vector = 4, vector = 2", "gives vector twice"),
        ("pointwise", "pointwise, vector = 0", "vector must be an integer from 1 to 65536, not 0"),
        ("pointwise", "pointwise, vector = true", "vector must be an integer .*, not true"),
        ("pointwise", "pointwise, vector = [4]", r"vector must be an integer .*, not \[4\]"),
        ("pointwise", "pointwise, vector = four", "expected an integer, a list of integers, true"),
        ("pointwise", "pointwise, vector = 4, threads = 2048", "2048 threads, and the limit"),
        ("pointwise", "library", "library scheduler refuses this fuser.choice: it does not end"),
        ("reduction", "pointwise, vector = 4, threads = 32", "refuses .*: it has a reduction"),
        ("reduction", "reduction, skew = 1", "skew must be true or false, not 1"),
        ("window", "window, tile = 2, threads = 32", "tile must be a list of integers"),
        ("window", "window, tile = [2], threads = 32", "a side for each of the 3 axes"),
        ("window", "window, tile = [1, 999, 999], threads = 32", "more than 4096 instructions"),
    ],
)
def test_a_bad_choice_is_refused_in_its_own_terms(name, choice, message):
    text, x, _ = chosen(name)
    with pytest.raises(FuserError, match=message):
        run(text, choice, x)


def on_main(body, attributes=""):
    return f"""!v = !fuser.tv<[8], f32>
        func.func @f(%x: !v) -> !v attributes {{{attributes}
            fuser.choice = #fuser.choice<pointwise, vector = 1, threads = 3>}} {{
          {body}
          %z = fuser.neg %y : !v
          func.return %z : !v
        }}"""


def test_a_choice_on_a_fusion_holds_for_its_one_segment():
    executor = Executor(parse_module(on_main("%y = fuser.abs %x : !v")))
    (kernel,) = executor.resolve([x := normal(8)], "simulator").plan.kernels
    assert kernel.block == (3, 1, 1)
    np.testing.assert_array_equal(executor.run([x], "simulator")[0], -abs(x))


def test_a_choice_that_could_have_no_effect_is_refused():
    divided = on_main("%a = fuser.abs %x : !v\n%y = fuser.segment_set %a : !v")
    with pytest.raises(FuserError, match="is for one segment, and this fusion has 2"):
        Executor(parse_module(divided)).run([normal(8)], "simulator")
    scheduled = on_main("%y = fuser.abs %x : !v", "fuser.scheduler = #fuser.word<user>,")
    with pytest.raises(FuserError, match=r"fuser\.choice would have no effect"):
        Executor(parse_module(scheduled)).run([normal(8)], "simulator")
