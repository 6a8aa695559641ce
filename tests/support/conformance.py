"""Compares a compiled function with eager mode: values, types, strides, aliasing and gradients."""

import torch
from torch.utils._pytree import tree_leaves

from tests.support.compiling import compiled

_TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
_TOLERANCES |= {torch.complex128: 1e-10, torch.complex64: 2e-5}


def compare(function, *calls, compiler=None, dynamic=False, values=True, zeros=False, exact=False):
    """Raises an `AssertionError` for a difference, and else gives the report.

    Each call is a list of arguments. `zeros` also compares the signs of zeros.
    """
    ours, report = compiled(function, dynamic=dynamic)
    tested = torch.compile(function, backend=compiler, dynamic=dynamic) if compiler else ours
    for arguments in calls:
        expected, actual = observe(function, arguments), observe(tested, arguments)
        assert list(actual) == list(expected), f"{list(actual)} in place of {list(expected)}"
        for name, (tensor, facts) in expected.items():
            own, own_facts = actual[name]
            for fact, value in facts.items():
                assert own_facts[fact] == value, f"{name}: {fact} {own_facts[fact]}, not {value}"
            if values:
                tolerance = 0 if exact else _tolerance([tensor, *arguments])
                _compare_values(name, own, tensor, tolerance, zeros and "gradient" not in name)
    return report


def observe(function, arguments):
    """By name, each tensor that a call leaves behind, with the facts about it."""
    arguments = [_copy(x) if torch.is_tensor(x) else x for x in arguments]
    inputs = [x for x in arguments if torch.is_tensor(x)]
    outputs = [x for x in tree_leaves(function(*arguments)) if torch.is_tensor(x)]
    seen = {f"input {at}": (x, _type(x)) for at, x in enumerate(inputs)}
    for at, x in enumerate(outputs):
        strides = [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1]
        shared = [n for n, y in enumerate(inputs + outputs[:at]) if torch._C._is_alias_of(x, y)]
        layout = {"strides": strides, "aliases": shared} if x.numel() else {}
        seen[f"output {at}"] = x, _type(x) | layout
    sources, ends = ([x for x in each if x.requires_grad] for each in (inputs, outputs))
    if sources and ends:
        generator = torch.Generator().manual_seed(0)
        weights = [torch.randn(x.shape, generator=generator).to(x) for x in ends]
        gradients = torch.autograd.grad(ends, sources, weights, materialize_grads=True)
        seen |= {f"gradient {at}": (x, _type(x)) for at, x in enumerate(gradients)}
    return seen


def _type(x):
    return {"type": x.dtype, "shape": tuple(x.shape), "device": x.device}


def _copy(x):
    """With the same strides and offset."""
    place = x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
    return x.new_empty(0).set_(*place).requires_grad_(x.requires_grad)


def _tolerance(values):
    return max(_TOLERANCES.get(x.dtype, 0) for x in values if torch.is_tensor(x))


def _compare_values(name, actual, expected, tolerance, zeros):
    """An error counts against the element's magnitude plus the tensor's mean magnitude."""
    actual, expected = (x.detach().cpu().resolve_conj().flatten() for x in (actual, expected))
    is_right = actual == expected
    if expected.is_floating_point() or expected.is_complex():
        finite = expected[expected.isfinite()].abs().double()
        floor = tolerance * max(finite.mean().item() if len(finite) else 0, 0.5)
        wide = torch.promote_types(expected.dtype, torch.float64)
        is_right = actual.to(wide).isclose(expected.to(wide), tolerance, floor, equal_nan=True)
    if zeros and expected.is_floating_point():
        is_right &= (expected != 0) | (actual != 0) | (actual.signbit() == expected.signbit())
    if not is_right.all():
        at = (~is_right).nonzero()[0].item()
        found = f"{actual[at].item()}, not {expected[at].item()}"
        raise AssertionError(f"{name}: {found} at {at} ({(~is_right).sum()} of {len(is_right)})")
