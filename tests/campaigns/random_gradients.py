"""Builds random array programs, and compares their gradients under `jit` with torch's own.

    python -m tests.campaigns.random_gradients FIRST_SEED COUNT

A program is plain torch code in float64. Its inputs have random layouts and axes of size 1. It runs
as an op in eager mode, as `torch.ops.fuser_mlir.call`, or fused with its backward pass by `grad`.
"""

import random
import sys
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from fuser_mlir import grad, jit

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
UNARY = """x.tanh(); x.sin() * 2; F.gelu(x); F.softplus(x); x.sigmoid(); (x * x + 1).rsqrt(); -x;
(x * x + 2).log(); x**3 / 4; x.detach() * x; x.clamp(-0.7, 0.9); x * x.sum(); x[None];
x.flatten()"""
ALONG = """x.sum(d); x.mean(d, keepdim=True); x.softmax(d); x.log_softmax(d); x.logsumexp(d);
x.amax(d); x.cumsum(d); x.tanh().cumprod(d); x.sin().prod(d); x.logcumsumexp(d); x.flip(d);
x.var(d, correction=0); x - x.amin(d, keepdim=True); x.transpose(d, -1); x.roll(1, d);
torch.cat([x, x.cos()], d); x.chunk(2, d)[-1]; x.select(d, -1); x.repeat_interleave(2, d);
x.movedim(d, 0)[::2]; F.pad(x, (1, 2)); x.sort(d).values; torch.stack([x, -x], d);
x.gather(d, x.detach().sin().argsort(dim=d, stable=True) // 2); x.movedim(d, 0)[[0, -1, 0]];
x.scatter_add(d, x.detach().cos().argsort(dim=d, stable=True) // 2, x * x)"""
BINARY = """x + y; x * y; x - y.flatten()[0]; x / (y * y + 1); torch.where(x > y, x, y * 2); x @ y;
torch.maximum(x, y); x @ y.mT; x.softmax(-1) @ y; torch.cat([x, y], -1);
x * y.sum(-1, keepdim=True); torch.einsum('...i,...i->...', x, y); F.linear(x, y);
x[..., None] * y.flatten()[:3]"""
SIZES = (1, 2, 3, 3, 4, 4, 8)
_MAX_ELEMENTS = 600


def laid_out(rng, shape):
    """Returns random values, with the axes in any order in memory, and perhaps gaps or repeats."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.3 else range(len(shape))
    x = torch.randn([shape[axis] for axis in order], dtype=torch.double, device=DEVICE)
    x = x.permute([list(order).index(axis) for axis in range(len(shape))])
    if shape and rng.random() < 0.1:
        x = torch.stack([x, x], -1)[..., 0]
    return x[:1].expand(shape) if shape and rng.random() < 0.1 else x


class Case:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        full = [rng.choice(SIZES) for _ in range(rng.randint(1, 3))]
        shapes = [
            full,
            *([rng.choice([n, n, 1]) for n in full[rng.randint(0, len(full)) :]] for _ in "ab"),
        ]
        self.inputs = [
            laid_out(rng, shape).requires_grad_(not n or rng.random() < 0.7)
            for n, shape in enumerate(shapes)
        ]
        self.steps, values, count = [], list(self.inputs), rng.randint(2, 8)
        while len(self.steps) < count:
            formula = rng.choice(
                rng.choice([UNARY, ALONG, ALONG, BINARY, BINARY]).split(";")
            ).strip()
            x = len(values) - 1 if self.steps and rng.random() < 0.7 else rng.randrange(len(values))
            step = formula, x, rng.randrange(len(values)), rng.randrange(max(values[x].ndim, 1))
            if self._fits(step, values):
                self.steps.append(step)
                values.append(self._apply(step, values))
        self.returned = {len(values) - 1, rng.randrange(len(values))}

    def _fits(self, step, values):
        """A sort needs distinct values, as the gradient of a tie is a matter of choice."""
        formula, x = step[0], values[step[1]].detach()
        if (
            "sort" in formula or "max" in formula or "min" in formula or ">" in formula
        ) and not _are_distinct(x, values[step[2]] if "y" in formula else None):
            return False
        if "mT" in formula and values[step[2]].ndim < 2:
            return False
        try:
            result = self._apply(step, values)
        except (RuntimeError, IndexError):
            return False
        is_along_nothing = formula in ALONG and not x.ndim
        return (
            result.numel() <= _MAX_ELEMENTS
            and result.ndim <= 4
            and not is_along_nothing
            and result.abs().max() < 1e3
        )

    @staticmethod
    def _apply(step, values):
        formula, x, y, d = step
        return eval(formula, {"torch": torch, "F": F, "x": values[x], "y": values[y], "d": d})

    def __call__(self, *inputs):
        values = list(inputs)
        for step in self.steps:
            values.append(self._apply(step, values))
        return [values[position] for position in sorted(self.returned)]


def _are_distinct(x, y):
    ordered = (
        torch.cat([x.flatten(), *([] if y is None else [y.detach().flatten()])]).abs().sort().values
    )
    return bool((ordered.diff() > 1e-6).all())


def _gradients(outputs, weights, variables):
    loss = [(y, w) for y, w in zip(outputs, weights, strict=True) if y.requires_grad]
    if not loss:
        return [torch.zeros_like(x) for x in variables]
    outputs, weights = zip(*loss, strict=True)
    return torch.autograd.grad(outputs, variables, weights, materialize_grads=True)


def check(seed):
    case = Case(seed)
    expected, variables = case(*case.inputs), [x for x in case.inputs if x.requires_grad]
    weights = [laid_out(case.rng, list(y.shape)) for y in expected]
    if seed % 3 == 2:
        positions = tuple(n for n, x in enumerate(case.inputs) if x.requires_grad)

        def loss(a, b, c, weights):
            outputs = case(a, b, c)
            return sum((y * w).sum() for y, w in zip(outputs, weights, strict=True)), outputs

        with torch.no_grad():
            gradients, found = grad(loss, positions, has_aux=True)(*case.inputs, weights)
    else:
        with FlopCounterMode(display=False) if seed % 3 else nullcontext():  # a mode sees the op
            found = jit(case)(*case.inputs)
        gradients = _gradients(found, weights, variables)
    wanted = _gradients(expected, weights, variables)
    torch.testing.assert_close([*found, *gradients], [*expected, *wanted], rtol=1e-7, atol=1e-8)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    failures = 0
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            failures += 1
            print(
                f"seed {seed}: {type(error).__name__}: {str(error)[:300]}",
                Case(seed).steps,
                flush=True,
            )
    print(f"{failures} of {count} failed")
    sys.exit(bool(failures))
