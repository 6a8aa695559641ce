"""Lists the products of common models' layers, each alone, to compare our kernels with cuBLAS's."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.programs import Program

_TRAINED = {
    "gpt2_qkv": (8192, 768, 2304),
    "gpt2_down": (8192, 3072, 768),
    "gpt2_head": (8192, 768, 50304),
    "llama_q": (8192, 2048, 2048),
    "llama_kv": (8192, 2048, 512),
    "llama_up": (8192, 2048, 8192),
    "moe_q": (4096, 1024, 1024),
    "moe_head": (4096, 1024, 32000),
    "t5_q": (8192, 512, 512),
    "vit_up": (12608, 768, 3072),
}
"""Each of these linear layers has its tokens, its inputs and its outputs."""
_INFERRED = {
    "bert_q": (12288, 768, 768),
    "bert_up": (12288, 768, 3072),
    "bert_down": (12288, 3072, 768),
    "convnext_up1": (200704, 96, 384),
    "convnext_down1": (200704, 384, 96),
    "convnext_up3": (12544, 384, 1536),
    "convnext_down4": (3136, 3072, 768),
    "decode_up": (4, 2048, 8192),
}
_BATCHED = {"t5_scores": (128, 512, 512, 64, "nt"), "t5_values": (128, 512, 64, 512, "nn")}


def _operands(batch: tuple[int, ...], m: int, n: int, k: int, layout: str) -> list[Tensor]:
    """In the layout, `t` stands for an operand that is stored transposed."""
    return [
        torch.randn(*batch, columns, rows).bfloat16().mT
        if flag == "t"
        else torch.randn(*batch, rows, columns).bfloat16()
        for flag, (rows, columns) in zip(layout, [(m, k), (k, n)], strict=True)
    ]


def _cases() -> Iterator[tuple[str, tuple[int, ...], int, int, int, str]]:
    for name, (tokens, inputs, outputs) in (_TRAINED | _INFERRED).items():
        yield name, (), tokens, outputs, inputs, "nt"
        if name in _TRAINED:
            yield f"{name}_dx", (), tokens, inputs, outputs, "nn"
            yield f"{name}_dw", (), outputs, inputs, tokens, "tn"
    for name, (batch, m, n, k, layout) in _BATCHED.items():
        yield name, (batch,), m, n, k, layout


PLAIN = {
    name: Program(lambda a, b: a @ b, partial(_operands, batch, m, n, k, layout))
    for name, batch, m, n, k, layout in _cases()
}
