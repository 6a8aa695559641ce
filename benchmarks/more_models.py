"""Defines steps of six further architectures, which were chosen after the tuning."""

from functools import partial

import torch
from torch import Tensor

from benchmarks.models import Model, images, inference, network, text, training


def _speech() -> dict[str, Tensor]:
    labels = text(8, 96, names=("labels",))()
    return labels | {"input_features": torch.randn(8, 80, 3000).bfloat16()}


def _padded_text() -> dict[str, Tensor]:
    is_token = torch.arange(512) < 272 + 16 * torch.arange(16)[:, None]
    return text(16, 512)() | {"attention_mask": is_token.long()}


_WHISPER = network(
    "ForSpeechSeq2Seq", "whisper", encoder_layers=2, decoder_layers=2, use_cache=False
)
_DEBERTA = network(
    "ForMaskedLM",
    "deberta-v2",
    hidden_size=768,
    intermediate_size=3072,
    num_attention_heads=12,
    num_hidden_layers=3,
    vocab_size=32000,
)
_GEMMA = network(
    "ForCausalLM",
    "gemma2",
    num_hidden_layers=2,
    sliding_window=512,
    vocab_size=32000,
    use_cache=False,
)
_MOBILENET = network("", "mobilenet_v2", initializer_range=0.15)  # the default leaves only zeros
MORE_MODELS: dict[str, Model] = {
    "whisper_train": partial(training, _WHISPER, _speech),
    "deberta_train": partial(training, _DEBERTA, _padded_text),
    "gemma2_train": partial(training, _GEMMA, text(4, 1024)),
    "swin_infer": partial(inference, network("", "swin", depths=[2, 2, 2, 2]), images),
    "mobilenet_infer": partial(inference, _MOBILENET, images),
    "segformer_infer": partial(inference, network("ForSemanticSegmentation", "segformer"), images),
}
