"""Random torch programs of fusible ops, views, library calls and writes to their inputs.

`python -m tests.torch_backend.programs FIRST LAST` checks those of a range of seeds.
"""

import random
import sys

import torch

from tests.support.compiling import compiled, randn

_SIDE = 4
_INPUTS = ["a", "b", "c"]
_STEPS = [
    "{0} + {1}",
    "{0} * {1}.tanh()",
    "{0}.double().sin().float()",
    "torch.where({0} > 0.25, {1}, 0.5)",
    "{0} - {1}.amax(1, keepdim=True)",
    "{0}.softmax(0)",
    "{0} * {1}.var(1)",
    "{0}.max(0).values + {1}",
    "{0}.clone()",
    "{0}.t()",
    "{0}.t().contiguous()",
    "{0}[:1].expand({n}, {n})",
    "{0}.reshape(-1).cos().view({n}, {n})",
    "torch.cat([{0}[:, :1], {1}[:, 1:]], 1)",
    "torch.arange({n}, device={0}.device) * {0} / {n}",
    "{0} @ {1} / {n}",
    "{0}.sort(1).values",
    "{0} + {1}.diagonal()",
]
_WRITES = [
    "{0}.add_({1}.clone())",
    "{0}.copy_({1}.clone())",
    "{0}[1].mul_(2)",
    "{0}[:, 1:3] = {1}[:, :2].exp()",
    "{0}[torch.arange(2, device=a.device)] = {1}[1:3] * 2",
    "{0}.t().sigmoid_()",
]


def source(rng, writes):
    names, lines = list(_INPUTS), []
    for number in range(rng.randint(3, 12)):
        operands = rng.choice(names[-3:]), rng.choice(names)
        if writes and rng.random() < 0.3:
            lines.append(rng.choice(_WRITES).format(rng.choice(_INPUTS), operands[0]))
        else:
            lines.append(f"v{number} = {rng.choice(_STEPS).format(*operands, n='n')}")
            names.append(f"v{number}")
    results = [names[-1], *rng.sample(names, 2)]
    body = ["n = a.size(0)", *lines, f"return {', '.join(results)}"]
    return "\n    ".join([f"def program({', '.join(_INPUTS)}):", *body])


def observe(program, inputs, trains):
    """All that a caller can see of a call."""
    inputs = [x.clone().requires_grad_(trains) for x in inputs]
    results = program(*inputs)
    tensors = [*inputs, *results]
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    gradients = []
    if trains:
        loss = sum((x * (at + 1)).sin().sum() for at, x in enumerate(results))
        gradients = torch.autograd.grad(loss, inputs, materialize_grads=True)
    return (
        [*tensors, *gradients],
        [x.stride() for x in results],
        list(map(storages.index, storages)),
    )


def check(seed):
    rng, scope = random.Random(seed), {"torch": torch}
    trains, dynamic = rng.random() < 0.4, rng.random() < 0.25
    exec(text := source(rng, writes=not trains), scope)
    fast, _ = compiled(scope["program"], dynamic=dynamic)
    torch.manual_seed(seed)
    for side in range(_SIDE, _SIDE + 1 + dynamic):
        inputs = [randn(side, side), randn(side, side), randn(side, side).t()]
        (values, *form), (wanted, *wanted_form) = (
            observe(program, inputs, trains) for program in (fast, scope["program"])
        )
        torch.testing.assert_close(
            values, wanted, rtol=1e-4, atol=1e-4, msg=lambda m: f"{m}\n{text}"
        )
        assert form == wanted_form, f"strides or aliases differ: {form}, {wanted_form}\n{text}"


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:])):
        try:
            check(each)
        except Exception as error:
            print(f"seed {each}: {type(error).__name__}: {error}"[:2000])
