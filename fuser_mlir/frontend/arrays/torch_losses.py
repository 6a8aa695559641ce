"""Writes the usual losses of `torch.nn.functional` as array code."""

from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.arrays.standard.table import Function
from fuser_mlir.frontend.arrays.torch_layers import refuse
from fuser_mlir.frontend.ops.elementwise import widened
from fuser_mlir.frontend.values import TensorView


def _reduced(losses: TensorView, reduction: str, count: Any) -> TensorView:
    if reduction not in ("none", "sum", "mean"):
        raise FuserError(f'the reduction must be "none", "sum" or "mean", not {reduction!r}')
    total = losses if reduction == "none" else ops.sum(losses)
    return total / count if reduction == "mean" else total


def _elementwise(loss: Function, *names: str) -> Function:
    """`loss` gives a loss for each element, and takes the options with these names."""

    def reduced(x: TensorView, target: TensorView, reduction: str = "mean", **options: Any) -> Any:
        own = {name: options.pop(name) for name in names if name in options}
        refuse(None, **options)
        losses = loss(widened(x), widened(target), **own)
        dtype = x.dtype if x.dtype is target.dtype else losses.dtype
        return ops.cast(_reduced(losses, reduction, losses.size), dtype)

    return reduced


def _huber(x: TensorView, target: TensorView, delta: float) -> TensorView:
    distance = abs(difference := x - target)
    return ops.where(distance < delta, difference * difference / 2, (distance - delta / 2) * delta)


def _smooth_l1(x: TensorView, target: TensorView, beta: float) -> TensorView:
    return abs(x - target) if beta == 0 else _huber(x, target, beta) / beta


def _binary_cross_entropy(
    x: TensorView, target: TensorView, weight: TensorView | None, pos_weight: TensorView | None
) -> TensorView:
    positive = target if pos_weight is None else target * pos_weight
    losses = positive * ops.softplus(-x) + (1 - target) * ops.softplus(x)
    return losses if weight is None else losses * weight


def _divergence(x: TensorView, target: TensorView, log_target: bool) -> TensorView:
    if log_target:
        return ops.exp(target) * (target - x)
    return target * (ops.log(ops.where(target == 0, 1, target)) - x)


def _kl_div(x: TensorView, target: TensorView, reduction: str, **options: Any) -> TensorView:
    loss = _elementwise(_divergence, "log_target")
    if reduction != "batchmean":
        return loss(x, target, reduction, **options)
    total = loss(widened(x), target, "sum", **options)
    return ops.cast(total / x.size(0), x.dtype if x.dtype is target.dtype else total.dtype)


def _class_axis(x: TensorView) -> int:
    return min(1, x.ndim - 1)


def _picked(wide: TensorView, target: TensorView, counts: TensorView) -> TensorView:
    """Returns the element of each target's class. An ignored target takes the first."""
    axis = _class_axis(wide)
    labels = ops.broadcast(ops.where(counts, target, 0), [dim == axis for dim in range(wide.ndim)])
    labels = ops.expand(labels, [1 if dim == axis else wide.size(dim) for dim in range(wide.ndim)])
    return ops.squeeze(ops.gather(wide, labels, axis), [axis])


def _nll_loss(
    x: TensorView,
    target: TensorView,
    ignore_index: int = -100,
    reduction: str = "mean",
    **others: object,
) -> TensorView:
    refuse(None, **others)
    counts = target != ignore_index
    losses = ops.where(counts, -_picked(widened(x), target, counts), 0)
    return ops.cast(_reduced(losses, reduction, ops.sum(counts)), x.dtype)


def _cross_entropy(
    x: TensorView,
    target: TensorView,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    **others: object,
) -> TensorView:
    refuse(None, **others)
    refuse(False, probabilities=target.ndim != x.ndim - 1)
    wide, axis, counts = widened(x), _class_axis(x), target != ignore_index
    picked = _picked(wide, target, counts)
    if label_smoothing:
        picked = ops.lerp(picked, ops.mean(wide, axis), label_smoothing)
    losses = ops.where(counts, ops.logsumexp(wide, axis) - picked, 0)
    return ops.cast(_reduced(losses, reduction, ops.sum(counts)), x.dtype)


LOSSES: dict[str, Function] = {
    "binary_cross_entropy_with_logits": _elementwise(_binary_cross_entropy, "weight", "pos_weight"),
    "cross_entropy": _cross_entropy,
    "huber_loss": _elementwise(_huber, "delta"),
    "kl_div": _kl_div,
    "l1_loss": _elementwise(lambda x, target: abs(x - target)),
    "mse_loss": _elementwise(lambda x, target: (x - target) ** 2),
    "nll_loss": _nll_loss,
    "smooth_l1_loss": _elementwise(_smooth_l1, "beta"),
}
