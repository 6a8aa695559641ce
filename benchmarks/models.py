"""Defines steps of whole models from `transformers`, with random weights and no edits.

A model takes `compiled`, which wraps a function in the system under test, and returns one step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Compiled = Callable[[Any], Any]
Step = Callable[[], Tensor]
Model = Callable[[Compiled], Step]
Batch = Callable[[], dict[str, Tensor]]
_VOCABULARY = 30000


def network(task: str, architecture: str, **settings: Any) -> Callable[[], Any]:
    """`task` completes the name of one of the classes `AutoModel...`."""

    def make() -> Any:
        import transformers

        config = transformers.AutoConfig.for_model(architecture, **settings)
        return getattr(transformers, f"AutoModel{task}").from_config(config)

    return make


def training(make: Callable[[], Any], batch: Batch, compiled: Compiled) -> Step:
    model, inputs = make().bfloat16().train(), batch()
    forward = compiled(model)

    def step() -> Tensor:
        model.zero_grad()
        loss = forward(**inputs).loss
        loss.backward()
        return loss.detach()

    return step


def _optimizing(make: Callable[[], Any], batch: Batch, compiled: Compiled) -> Step:
    """Trains f32 weights under autocast, with clipping and a compiled AdamW."""
    model, inputs = make().train(), batch()
    adam = torch.optim.AdamW(model.parameters(), torch.tensor(1e-6), foreach=True, capturable=True)
    forward, update = compiled(model), compiled(adam.step)

    def step() -> Tensor:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        update()
        return loss.detach()

    return step


def inference(make: Callable[[], Any], batch: Batch, compiled: Compiled) -> Step:
    forward, inputs = compiled(make().bfloat16().eval()), batch()
    return torch.no_grad()(lambda: forward(**inputs)[0])


def _decoding(make: Callable[[], Any], sequences: int, places: int, compiled: Compiled) -> Step:
    """Takes one token for each sequence, with a static cache that has room for 200 more."""
    from transformers import StaticCache

    model = make().bfloat16().eval()
    cache = StaticCache(config=model.config, max_cache_len=places)
    prompt, token = (torch.randint(_VOCABULARY, (sequences, n)) for n in (places - 200, 1))
    with torch.no_grad():
        model(prompt, past_key_values=cache, logits_to_keep=1)
    forward = compiled(model.forward)
    return torch.no_grad()(lambda: forward(token, past_key_values=cache).logits)


def text(*shape: int, names: tuple[str, ...] = ("input_ids", "labels")) -> Batch:
    return lambda: dict.fromkeys(names, torch.randint(5, _VOCABULARY, shape))


def images() -> dict[str, Tensor]:
    return {"pixel_values": torch.randn(64, 3, 224, 224).bfloat16()}


def _labelled_images() -> dict[str, Tensor]:
    return images() | {"labels": torch.randint(2, (64,))}


_LLAMA = partial(
    network,
    "ForCausalLM",
    "llama",
    hidden_size=2048,
    intermediate_size=8192,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=32000,
)
_MIXTURE = network(
    "ForCausalLM",
    "qwen3_moe",
    hidden_size=1024,
    moe_intermediate_size=512,
    num_experts=32,
    num_experts_per_tok=4,
    num_hidden_layers=3,
    num_attention_heads=16,
    vocab_size=32000,
    use_cache=False,
)
_GPT2 = network("ForCausalLM", "gpt2", n_layer=6, use_cache=False)
_BERT = network("ForMaskedLM", "bert", num_hidden_layers=4)
_T5 = network(
    "ForSeq2SeqLM",
    "t5",
    num_layers=3,
    num_decoder_layers=3,
    decoder_start_token_id=0,
    use_cache=False,
)
_VIT = network("ForImageClassification", "vit", num_hidden_layers=6)
MODELS: dict[str, Model] = {
    "gpt2_train": partial(training, _GPT2, text(8, 1024)),
    "llama_train": partial(training, _LLAMA(num_hidden_layers=4, use_cache=False), text(4, 2048)),
    "llama_decode": partial(_decoding, _LLAMA(num_hidden_layers=8), 4, 1024),
    "moe_train": partial(training, _MIXTURE, text(4, 1024)),
    "bert_infer": partial(inference, network("", "bert"), text(32, 384, names=("input_ids",))),
    "bert_adamw": partial(_optimizing, _BERT, text(16, 512)),
    "t5_train": partial(training, _T5, text(16, 512)),
    "vit_train": partial(training, _VIT, _labelled_images),
    "resnet50_train": partial(
        training, network("ForImageClassification", "resnet"), _labelled_images
    ),
    "convnext_infer": partial(inference, network("", "convnext"), images),
}
