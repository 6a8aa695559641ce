"""Times a training step of whole models, forward and backward in bf16 with random weights."""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from benchmarks.measures import Figures
from benchmarks.systems import System

_STEPS = 10


class Model(NamedTuple):
    architecture: str
    config: dict[str, int]
    tokens: tuple[int, int]


MODELS = {
    "GPT-2 small, 8×1024 tokens": Model("gpt2", {}, (8, 1024)),
    "Llama, 4 layers of width 4096, 4×2048 tokens": Model(
        "llama",
        {
            "num_hidden_layers": 4,
            "hidden_size": 4096,
            "intermediate_size": 14336,
            "num_attention_heads": 32,
            "num_key_value_heads": 8,
            "vocab_size": 32000,
        },
        (4, 2048),
    ),
}
BACKENDS = ("fuser_mlir", "inductor")
ROUNDS = 7


@cache
def training_step(model: str, backend: str) -> Callable[[], torch.Tensor]:
    import transformers

    architecture, settings, tokens = MODELS[model]
    config = transformers.AutoConfig.for_model(architecture, **settings)
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        ids = torch.randint(config.vocab_size, tokens)
    compiled = cache(lambda: torch.compile(network.train(), backend=backend))

    def step() -> torch.Tensor:
        network.zero_grad()
        loss = compiled()(ids, labels=ids).loss
        loss.backward()
        return loss.detach()

    return step


def first_step(system: System, model: str, backend: str) -> Figures:
    """Times the first step of a new process, which includes loading the backend."""
    step = training_step(model, backend)
    torch.cuda.synchronize()
    start = time.perf_counter()
    loss = step().item()
    yield {"first_step_s": time.perf_counter() - start, "loss": loss}
    torch.cuda.reset_peak_memory_stats()
    step()
    yield {"peak_bytes": torch.cuda.max_memory_allocated()}


def later_steps(system: System, model: str, backend: str) -> Figures:
    """Times the later steps by the wall clock, so that the host's share counts."""
    step = training_step(model, backend)
    step().item()
    start = time.perf_counter()
    for _ in range(_STEPS):
        loss = step()
    loss.item()
    yield {"ms": (time.perf_counter() - start) / _STEPS * 1e3}
