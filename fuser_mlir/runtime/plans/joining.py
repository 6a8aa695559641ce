"""Joins the plans of several calls into one, so that their launches can be batched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fuser_mlir.domain.symbolic.expr import Expr, expr
from fuser_mlir.errors import FuserError
from fuser_mlir.runtime.plans.plan import Allocate, Launch, Plan, Release, Step, View


class Part(NamedTuple):
    plan: Plan
    sizes: Mapping[str, int]
    inputs: Sequence[int]
    """These are the positions of the part's inputs among those of the whole."""


def join_plans(parts: Sequence[Part], input_count: int) -> tuple[Plan, dict[str, int]]:
    """Returns a plan that runs the parts in turn and gives all their outputs, with its sizes.

    It serves only the sizes that the parts were given.
    """
    steps: list[Step] = []
    outputs: list[int] = []
    updated: list[int] = []
    all_sizes: dict[str, int] = {}
    slot_count = input_count
    for number, (plan, sizes, inputs) in enumerate(parts):
        own = range(slot_count, slot_count + plan.slot_count - len(inputs))
        slots, slot_count = [*inputs, *own], own.stop
        steps += (_moved(step, slots, sizes, f"{number}.") for step in plan.steps)
        outputs += (slots[slot] for slot in plan.outputs)
        updated += (slots[slot] for slot in plan.updated)
        all_sizes |= {f"{number}.{name}": value for name, value in sizes.items()}
    return Plan((), {}, tuple(steps), slot_count, tuple(outputs), tuple(updated)), all_sizes


def _moved(step: Step, slots: Sequence[int], sizes: Mapping[str, int], prefix: str) -> Step:
    """Gives a step its slots in the whole, and a prefix to the names of its kernel's sizes."""

    def fixed(values: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(expr(value.evaluate(sizes)) for value in values)

    match step:
        case Allocate(slot, shape, strides, dtype):
            return Allocate(slots[slot], fixed(shape), fixed(strides), dtype)
        case View(slot, source, shape, strides, offset):
            return View(slots[slot], slots[source], fixed(shape), fixed(strides), *fixed([offset]))
        case Launch(kernel, used):
            names = tuple(prefix + name for name in kernel.size_names)
            maps = tuple(tensor.at(sizes) for tensor in kernel.tensor_maps)
            kernel = replace(kernel, grid=fixed(kernel.grid), size_names=names, tensor_maps=maps)
            return Launch(kernel, tuple(slots[slot] for slot in used))
        case Release(dead):
            return Release(tuple(slots[slot] for slot in dead))
        case _:
            raise FuserError("only fusions that consist of kernels can run together")
