"""Turns the samples of torch's own operator tests (OpInfo) into calls, with seeded twists."""

import itertools
import math
import random
import sys
import types
import unittest
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

_DTYPES = [torch.float32] * 3 + [torch.bfloat16] * 2
_DTYPES += [torch.float64, torch.float16, torch.int64, torch.int32, torch.bool]
_DTYPES += [torch.uint8, torch.int8, torch.int16, torch.complex64]
_SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5]
_MOST_SAMPLES, _MOST_ELEMENTS = 150, 4000
_CHANCES = {"inside": 0.6, "layout": 0.5, "special": 0.3, "gradient": 0.4, "dynamic": 0.2}
_CHANCES |= {"mixed": 0.15, "in place": 0.1}


def operators():
    """torch's table, by name. It imports `expecttest` only for a base class of its tests."""
    sys.modules.setdefault("expecttest", types.SimpleNamespace(TestCase=unittest.TestCase))
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


class Case(NamedTuple):
    function: object
    calls: list
    twists: list
    text: str


def draw(op, seed, device):
    """One of the op's samples, or None if it has none of a modest size."""
    rng = random.Random(f"{op.full_name} {seed}")
    torch.manual_seed(seed)
    dtypes = [dtype for dtype in _DTYPES if dtype in op.supported_dtypes(device)]
    if not dtypes:
        return None
    found = op.sample_inputs_func(op, device, rng.choice(dtypes), False)
    samples = [(s.input, s.args, s.kwargs) for s in itertools.islice(found, _MOST_SAMPLES)]
    samples = [sample for sample in samples if all(map(_is_modest, tree_leaves(sample)))]
    if not samples:
        return None
    leaves, structure = tree_flatten(rng.choice(samples))
    places = [at for at, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    twists = [name for name, chance in _CHANCES.items() if rng.random() < chance]
    in_place = "in place" in twists and op.inplace_variant is not None
    tensors = [leaves[at].detach() for at in places]
    if "mixed" in twists and len(tensors) > 1 and tensors[-1].dtype == tensors[0].dtype:
        is_index = not tensors[-1].is_floating_point()
        tensors[-1] = tensors[-1].to(torch.int32 if is_index else rng.choice(_DTYPES))
    calls = [tensors, [_grown(x) for x in tensors]] if "dynamic" in twists else [tensors]
    for name, twist in (("special", _with_special_values), ("layout", _with_layout)):
        if name in twists:
            seeds = [rng.random() for _ in tensors]
            calls = [list(map(twist, call, map(random.Random, seeds))) for call in calls]
    if "gradient" in twists and op.supports_autograd and not in_place:
        calls = [[x.requires_grad_(x.is_floating_point()) for x in call] for call in calls]
    around = _through_a_fusion if "inside" in twists else lambda x: x

    def filled(values):
        given = dict(zip(places, values, strict=True))
        return tree_unflatten([given.get(at, leaf) for at, leaf in enumerate(leaves)], structure)

    @torch.compiler.allow_in_graph
    def call(*tensors):
        first, args, kwargs = filled(map(around, tensors))
        results = (op.inplace_variant if in_place else op.op)(first, *args, **kwargs)
        return tuple(around(x) for x in tree_leaves(results) if torch.is_tensor(x))

    text = str(filled(f"{x.dtype}{list(x.shape)}{x.stride()}" for x in calls[0]))
    return Case(lambda *tensors: call(*tensors), calls, twists, text.replace("torch.", ""))


def _is_modest(leaf):
    return not torch.is_tensor(leaf) or (
        leaf.layout is torch.strided and leaf.numel() <= _MOST_ELEMENTS
    )


def _through_a_fusion(x):
    """A view on its own stays in torch. Between two other ops it is translated."""
    return x | False if x.dtype is torch.bool else x * 1


def _grown(x):
    """Equal sizes stay equal, and indices stay in range."""
    for axis, size in enumerate(x.shape):
        if size > 1:
            x = x.index_select(axis, torch.arange(size + 3, device=x.device) % size)
    return x


def _with_special_values(x, rng):
    if not x.is_floating_point() or not x.numel():
        return x
    flat = x.flatten().clone()
    for _ in range(min(x.numel() // 3 + 1, 12)):
        flat[rng.randrange(x.numel())] = rng.choice(_SPECIAL)
    return flat.view(x.shape)


def _with_layout(x, rng):
    kind = rng.choice(["permuted", "channels last", "gaps", "expanded"])
    if not x.ndim or not x.numel():
        return x
    if kind == "expanded":
        return x.narrow(rng.randrange(x.ndim), 0, 1).expand(x.shape)
    if kind == "gaps":
        return torch.stack([x, x], -1)[..., 1]
    order = rng.sample(range(x.ndim), x.ndim)
    order = [0, *range(2, x.ndim), 1] if kind == "channels last" and x.ndim > 2 else order
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)
