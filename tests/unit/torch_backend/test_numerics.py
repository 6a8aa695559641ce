"""Numbers at the edges of their types, and where 16-bit floats must be rounded."""

import pytest
import torch
import torch.nn.functional as F

from tests.support import compiling
from tests.support.compiling import DEVICE, left_to_torch
from tests.support.outcomes import BF16, FP16, INF, NAN, check, compiled, ints, rand, tensor


def test_compensated_updates_move_a_bfloat16_weight():
    def step(weight, error, update):
        error.add_(update)
        before = weight.clone()
        weight.add_(error)
        error.add_(before - weight)

    weight, error, update = (torch.full([8], v, dtype=BF16, device=DEVICE) for v in (1, 0, 2**-10))
    fast = compiled(step)
    for _ in range(64):
        fast(weight, error, update)
    torch.testing.assert_close(weight, torch.full_like(weight, 1 + 64 * 2**-10))


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8])
def test_image_levels_from_bfloat16(dtype):
    check(lambda x: ((x.clamp(-1, 1) * 0.5 + 0.5) * 255).to(dtype), rand(8, 64, dtype=BF16), tol=0)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.int8])
def test_quantize_rows_and_restore_them(dtype):
    def round_trip(x):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-6) / 127
        codes = (x / scale).round().clamp(-127, 127).to(dtype)
        return codes.view(torch.uint8), codes.to(x.dtype) * scale

    check(round_trip, rand(8, 64, dtype=BF16), tol=1e-2)


def test_narrowed_product_plus_wide_bias():
    check(
        lambda x, w, b: (x @ w).to(BF16) + b,
        ints(-40, 40, 5, 8) / 1.0,
        ints(-40, 40, 8, 7) / 1.0,
        rand(7),
    )


def test_running_sums_of_infinities_and_of_many_small_halves():
    def scan(x, small):
        return x.cumsum(-1), x.flip(-1).cumprod(-1), small.cumsum(0, dtype=torch.float32)

    check(
        scan,
        tensor([[INF] * 5, [1, -INF, 2, INF, 0]]),
        torch.full([700], 0.01, dtype=BF16, device=DEVICE),
    )


def test_first_true_and_first_nan():
    def first(mask, x):
        return mask.max(1), mask.min(0), x.argmax(1), x.t().argmin(), x.max(1).values

    check(first, rand(4, 9) > 0.5, tensor([[1, NAN, 3, NAN], [2, 2, -INF, 2], [-INF] * 4]))


def by_assignment(weight, error, update):
    wanted = error + update
    total = weight + wanted
    error.copy_(wanted - (total - weight))
    weight[:] = total


def by_lists(weight, error, update):
    torch._foreach_add_([error], [update])
    before = weight.clone()
    torch._foreach_add_([weight], [error])
    torch._foreach_add_([error], [before - weight])


def on_a_copy(weight, error, update):
    total = weight.clone()
    total += error + update
    error += update + (weight - total)
    weight.copy_(total * 1)


def by_out(weight, error, update):
    total = torch.empty_like(weight)
    torch.add(weight, error + update, out=total)
    error += update + (weight - total)
    weight.copy_(total * 1)


@pytest.mark.parametrize("step", [by_assignment, by_lists, on_a_copy, by_out])
def test_other_forms_of_a_compensated_sum(step):
    weight, error, update = (torch.full([2], v, dtype=BF16, device=DEVICE) for v in (1, 0, 2**-10))
    fast = compiled(step)
    for _ in range(16):
        fast(weight, error, update)
    assert weight.tolist() == [1 + 16 * 2**-10] * 2


DECISIONS = {
    "int16": lambda y: y.to(torch.int16),
    "fp8": lambda y: y.to(torch.float8_e5m2).float(),
    "bits": lambda y: y.view(torch.int16),
    "sort": lambda y: y.sort(stable=True).indices,
    "buckets": lambda y: torch.bucketize(y, torch.arange(256, device=y.device).to(y.dtype)),
    "decimals": lambda y: (y / 16).round(decimals=1),
    "after a call of torch": lambda y: (y.cummax(0).values * 0.9).int(),
}


@pytest.mark.parametrize("name", DECISIONS)
def test_a_decision_in_torch_falls_as_in_eager_mode(name):
    check(lambda x: DECISIONS[name]((x.sigmoid() * 0.9 + 0.05) * 255), rand(512, dtype=BF16), tol=0)


def test_operands_are_converted_as_in_eager_mode_before_a_decision():
    def levels(x, scale, counts):
        values = x + 0.3, 0.3 - x, x * 0.3, scale * x, x * scale, x + scale, x * counts
        powers = x.abs() ** (1 / 2.2), x**3, x**-2
        return torch.stack([*values, *powers]).view(torch.int16)

    check(levels, rand(64, dtype=BF16), tensor(0.3), ints(0, 3000, 64), tol=0)


BOUNDED = {
    "clamp": lambda x, bound: x.clamp(-bound, bound),
    "clamp_min": lambda x, bound: x.clamp_min(bound),
    "hardtanh": lambda x, bound: F.hardtanh(x, -bound, bound),
    "threshold": lambda x, bound: F.threshold(x, bound, 5),
    "hardshrink": F.hardshrink,
}


@pytest.mark.parametrize("dtype", [BF16, FP16])
@pytest.mark.parametrize("name", BOUNDED)
def test_elements_at_a_bound_that_their_type_rounds(name, dtype):
    bounds = 0.1, 0.7  # each type rounds one of them up, and the other down

    def bounded(*inputs):
        return [BOUNDED[name](x, bound) for x, bound in zip(inputs, bounds, strict=True)]

    inputs = [tensor([-1, -bound, 0, bound, 1], dtype).requires_grad_() for bound in bounds]
    check(bounded, *inputs, tol=0)


def test_a_clamped_value_is_the_rounded_bound():
    check(lambda x: x.clamp(max=0.7) - x, tensor([0.7, 1], BF16).clamp(max=0.7), tol=0)
    check(lambda x, y: x.clamp(max=0.7) - y, tensor([2], BF16), tensor([0.7], BF16), tol=0)


def test_gradients_of_bounded_ops_at_special_values():
    x = tensor([NAN, INF, -INF, 0.05, 0.5, 2]).requires_grad_()
    check(lambda x, y: (x.logit(0.1), y.logit()), x, x.detach().clone().requires_grad_())


def test_a_huber_loss_has_the_type_of_its_first_operand():
    check(F.huber_loss, rand(4, dtype=BF16), rand(4), tol=2e-2)


def test_an_infinite_element_gives_an_infinite_mean():
    x = tensor([[INF, 1, 2], [1, 2, -INF], [INF, -INF, 1]])
    variance, mean = compiled(lambda x: torch.var_mean(x, 1))(x)
    torch.testing.assert_close(mean, x.mean(1), equal_nan=True)
    assert variance.isnan().all()


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_of_infinities_follows_its_formula(approximate):
    y = compiled(lambda x: F.gelu(x, approximate=approximate))(tensor([INF, -INF, NAN], BF16))
    assert y[0] == INF and y[1:].isnan().all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clamp(0, 2**31),
        lambda x: x.clamp_min(-(2**31) - 1),
        lambda x: F.hardtanh(x, 0, 2**31),
        lambda x: x.masked_fill(x > 1, 2**31),
        lambda x: x.clone().fill_(1e20),
        lambda x: x.add(x, alpha=2**31),
        lambda x: x ** (2**32),
        lambda x: F.pad(x, (1, 1), value=2**31),
        lambda x: x + torch.full_like(x, 2**31),
        lambda x: x.where(x > 1, 2**31),
    ],
)
def test_a_number_that_int32_cannot_hold_is_treated_as_in_eager_mode(function):
    x = tensor([1, 7], torch.int32)
    try:
        expected = function(x)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="overflow"):
            compiled(function)(x)
    else:  # some of the GPU's kernels do not check
        assert compiled(function)(x).equal(expected)


def test_a_run_time_bound_that_outgrows_int32():
    fast, x = compiled(lambda x, top: x.clamp(0, top), dynamic=True), tensor([1, 7], torch.int32)
    assert fast(x, 5).tolist() == [1, 5]
    with pytest.raises(RuntimeError, match="overflow"):
        fast(x, 2**31)


def test_a_hash_wraps_its_constants_within_a_fusion():
    def mix(x):
        return (x * 2654435761 + 2**32 + 5 ^ 0xDEADBEEF) & 0xFFFFFFFF, x / 2**32, x.long() < 2**31

    fast, report = compiling.compiled(mix)
    check(mix, ints(-99, 99, 8, dtype=torch.int32), fast=fast, tol=0)
    assert not left_to_torch(report)


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integers_on_the_cpu_are_not_divided_by_zero(divide):
    fast, x = compiled(lambda a, b: divide(a, b - 1)), torch.tensor([7, 8])
    with pytest.raises(RuntimeError, match=r"ZeroDivisionError.*test_numerics\.py"):
        fast(x, torch.tensor([3, 1]))
    assert fast(x, x).equal(divide(x, x - 1))
