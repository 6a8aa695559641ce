"""Random torch programs of fusible ops, views, library calls and writes to their inputs.

Those that train also update buffers in the forward pass, draw random values, and recompute under
checkpoints and memory budgets. `edge_programs.py` has programs on the edges of their types.

`python -m tests.campaigns.torch_backend.programs FIRST LAST` checks those of a range of seeds.
"""

import random
import sys
from functools import partial

import torch
from torch._functorch import config
from torch.utils.checkpoint import checkpoint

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
    "{0} / {1}.exp().norm(torch.inf, 0)",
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
_DRAWS = [
    "torch.rand_like({0})",
    "torch.randn({n}, device=a.device)",
    "torch.nn.functional.dropout(torch.ones_like({0}), 0.25)",
    "{0}.new_empty({n}, 1).bernoulli_(0.5)",
    "torch.randint_like({0}, 1, 4)",
    "torch.empty_like({0}).exponential_()",
]


def source(rng, trains):
    """Returns a program, and a reference without checkpoints that is given the program's draws."""
    names, draws, lines, plain = list(_INPUTS), [], [], []
    for number in range(rng.randint(3, 12)):
        first, second = rng.choice(names[-3:]), rng.choice(names)
        if rng.random() < 0.3:
            target = rng.choice(_INPUTS[trains:])
            lines.append(rng.choice(_WRITES).format(target, f"{first}.detach()"))
            plain.append(lines[-1])
            continue
        # Autograd refuses to go back through a buffer that it has saved and that has changed.
        operands = [f"({x} + 0.5)" if trains and x in "bc" else x for x in (first, second)]
        step, noise = rng.choice(_STEPS).format(*operands, n="n"), f"r{number}"
        if rng.random() < 0.25:
            draw = rng.choice(_DRAWS).format(f"{first}.detach()", n="n")
            call = f"lambda: (lambda r: (({step}) * r, r))({draw})"
            results = f"v{number}, {noise}"
            plain.append(f"v{number} = ({step}) * draws[{len(draws)}]")
            draws.append(noise)
        else:
            call, results = f"lambda: {step}", f"v{number}"
            plain.append(f"v{number} = {step}")
        is_checkpointed = trains and rng.random() < 0.3
        run = f"checkpoint({call}, use_reentrant=False)" if is_checkpointed else f"({call})()"
        lines.append(f"{results} = {run}")
        names.append(f"v{number}")
    results = ", ".join([names[-1], *rng.sample(names, 2)])
    return "\n".join(
        [
            _function("program(a, b, c)", lines, f"[{results}], [{', '.join(draws)}]"),
            _function("reference(a, b, c, draws)", plain, f"[{results}], draws"),
        ]
    )


def _function(signature, lines, results):
    return "\n    ".join([f"def {signature}:", "n = a.size(0)", *lines, f"return {results}"])


def observe(program, inputs, trains):
    """Returns the draws, and all else that a caller can see of a call."""
    inputs = [x.clone() for x in inputs]
    inputs[0].requires_grad_(trains)
    results, draws = program(*inputs)
    tensors = [*inputs, *results]
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    gradients = []
    if trains:
        loss = sum((x * (at + 1)).sin().sum() for at, x in enumerate([inputs[0], *results]))
        gradients = torch.autograd.grad(loss, inputs[0])
    form = [x.stride() for x in results], list(map(storages.index, storages))
    return draws, [*tensors, *gradients], form


def check(seed):
    rng, scope = random.Random(seed), {"torch": torch, "checkpoint": checkpoint}
    trains, dynamic = rng.random() < 0.6, rng.random() < 0.25
    budget = rng.choice([1.0, 1.0, 0.4, 0.0])
    exec(text := source(rng, trains), scope)
    fast, _ = compiled(scope["program"], dynamic=dynamic, library=seed % 2 == 0)
    torch.manual_seed(seed)
    for side in range(_SIDE, _SIDE + 1 + dynamic):
        inputs = [randn(side, side), randn(side, side), randn(side, side).t()]
        with config.patch(activation_memory_budget=budget):
            draws, values, form = observe(fast, inputs, trains)
        reference = partial(scope["reference"], draws=draws)
        _, wanted, wanted_form = observe(reference, inputs, trains)
        torch.testing.assert_close(
            values, wanted, rtol=1e-4, atol=1e-4, msg=lambda m: f"{m}\n{text}"
        )
        assert form == wanted_form, f"strides or aliases differ: {form}, {wanted_form}\n{text}"


def main(check):
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {error}"[:3000], flush=True)


if __name__ == "__main__":
    main(check)
