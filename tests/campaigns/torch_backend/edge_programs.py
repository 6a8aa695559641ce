"""Random torch programs on numbers at the edges of their types, which must match eager exactly.

A 16-bit result is returned as its bits. That is a decision, so each op before it must round as in
eager mode. `python -m tests.campaigns.torch_backend.edge_programs FIRST LAST` checks those seeds.
"""

import math
import random

import pytest
import torch

from tests.campaigns.torch_backend.programs import main
from tests.support.compiling import DEVICE, compiled

_LENGTH = 64
_STEPS = [
    "{0} + {1}",
    "{0} * {1}",
    "{0} - {k}",
    "{k} - {0}",
    "{0} * {k}",
    "{0}.abs().neg()",
    "{0}.maximum({1})",
    "{0}.clamp(max={k})",
    "{0}.clamp_min({k})",
    "{0}.where({0} < {k}, {1})",
    "{0}.where({0} == {k}, {1})",
    "{0}.masked_fill({1} > 0, {k})",
    "{0}.clone().add_({1})",
    "torch.nn.functional.pad({0}[1:], (0, 1), value={k})",
    "{0}.sort().values",
]
_FLOAT_STEPS = [
    "{0} / {1}",
    "{0}.floor()",
    "({0} * 3).round()",
    "{0}.nan_to_num()",
    "{0}.float().mul({k}).to({0}.dtype)",
    "{0}.nan_to_num().clamp(0, 255).to(torch.uint8).to({0}.dtype)",
    "torch.nn.functional.threshold({0}, {k}, 0.3)",
    "torch.nn.functional.hardtanh({0}, -0.7, 0.1)",
]
_INTEGER_STEPS = [
    "{0} & {k}",
    "{0} ^ {k}",
    "{0} >> 3",
    "{0} << ({1} & 15)",
    "{0} // 7",
    "{0} % (({1} & 255) + 1)",
    "{0}.to(torch.int8).to({0}.dtype)",
    "{0}.long().mul({k}).to({0}.dtype)",
    "{0}.cumsum(0, dtype={0}.dtype)",
]
_FLOATS = [0.1, -0.7, 0.7, 1, 255, 257, 2049, 65504, 1e-7, 2**-24, math.inf, -math.inf, 0.0]
_INTEGERS = [0, 1, -1, 255, 2**24 + 1, 2**31 - 1, -(2**31), 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]


def source(rng, dtype):
    steps = _STEPS + (_FLOAT_STEPS if dtype.is_floating_point else _INTEGER_STEPS)
    names, lines = ["a", "b"], []
    for number in range(rng.randint(2, 6)):
        constant = rng.choice(_FLOATS if dtype.is_floating_point else _INTEGERS)
        step = rng.choice(steps).format(names[-1], rng.choice(names), k=f"({constant})")
        lines.append(f"v{number} = {step}")
        names.append(f"v{number}")
    # The signs of zeros and of NaN are not compared.
    bits = "({}.nan_to_num(3, 5, 7) + 0).view(torch.int16)" if dtype.is_floating_point else "{}"
    return "\n    ".join(["def program(a, b):", *lines, f"return {bits.format(names[-1])}"])


def operand(rng, dtype):
    if dtype.is_floating_point:
        values = [*_FLOATS, math.nan, *(rng.gauss(0, 2) for _ in range(30))]
    else:
        limits = torch.iinfo(dtype)
        values = [each for each in _INTEGERS if limits.min <= each <= limits.max]
        values += [rng.randint(-99, 99) for _ in range(10)]
    return torch.tensor(rng.choices(values, k=_LENGTH), dtype=dtype, device=DEVICE)


def check(seed):
    rng, scope = random.Random(seed), {"torch": torch, "inf": math.inf}
    dtype = rng.choice([torch.bfloat16, torch.float16, torch.int32, torch.int64])
    exec(text := source(rng, dtype), scope)
    inputs = operand(rng, dtype), operand(rng, dtype)
    fast, _ = compiled(scope["program"])
    try:
        wanted = scope["program"](*inputs)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="overflow"):
            fast(*inputs)
    else:
        torch.testing.assert_close(fast(*inputs), wanted, msg=lambda m: f"{m}\n{dtype}\n{text}")


if __name__ == "__main__":
    main(check)
