"""Whole models give eager's loss and gradients, and leave only library calls to torch."""

import copy

import pytest
import torch
import transformers
from torch import nn

from tests.support.compiling import DEVICE, compiled, left_to_torch, randn

_WORDS = 53
_LAYER = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "vocab_size": _WORDS}
_NO_SPECIAL_WORDS = {"bos_token_id": 0, "eos_token_id": 0}


def gpt2():
    dropouts = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.GPT2Config(**_LAYER, **_NO_SPECIAL_WORDS, **dropouts)
    return transformers.GPT2LMHeadModel(config)


def bert():
    dropouts = dict.fromkeys(["hidden_dropout_prob", "attention_probs_dropout_prob"], 0.0)
    config = transformers.BertConfig(**_LAYER, **dropouts, intermediate_size=24)
    return transformers.BertForMaskedLM(config)


def llama():
    config = transformers.LlamaConfig(**_LAYER, intermediate_size=24, num_key_value_heads=1)
    return transformers.LlamaForCausalLM(config)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5))

    def forward(self, images, labels):
        x = self.stem(images)
        return nn.functional.cross_entropy(self.head((x + self.block(x)).relu()), labels)


def language_batch(rows, length):
    ids = torch.randint(_WORDS, (rows, length), device=DEVICE)
    mask = torch.ones_like(ids)
    mask[0, -2:] = 0
    labels = ids.masked_fill(mask == 0, -100)
    return lambda model: model(ids, attention_mask=mask, labels=labels).loss


def image_batch(rows, length):
    images, labels = randn(rows, 3, length, length), torch.randint(5, (rows,), device=DEVICE)
    return lambda model: model(images, labels)


@pytest.fixture(autouse=True)
def _exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def check_training(make, batch, shapes, dynamic):
    torch.manual_seed(0)
    model = make().to(DEVICE)
    eager = copy.deepcopy(model)
    fast, report = compiled(model, dynamic=dynamic)
    graphs = []
    for shape in shapes:
        loss_of = batch(*shape)
        loss, expected = loss_of(fast), loss_of(eager)
        loss.backward()
        expected.backward()
        torch.testing.assert_close(loss, expected)
        gradients = [{name: p.grad for name, p in m.named_parameters()} for m in (model, eager)]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(dict(model.named_buffers()), dict(eager.named_buffers()))
        graphs.append(len(report.graphs))
    assert len(set(graphs)) == 1, "a later shape was traced again"
    assert {graph.kind for graph in report.graphs} >= {"forward", "backward"}
    no_kernel_of_ours = ("a library call", "it runs on cpu")  # as a run-time epsilon's cast does
    left = {
        op for op, why in left_to_torch(report).items() if not why.startswith(no_kernel_of_ours)
    }
    assert left <= {"aten.embedding_dense_backward.default"}


@pytest.mark.parametrize("make", [gpt2, bert, llama])
def test_language_model(make):
    check_training(make, language_batch, [(2, 6)], dynamic=False)


def test_convolutional_net_at_two_sizes():
    check_training(Convolutional, image_batch, [(6, 9), (7, 12)], dynamic=True)


@pytest.mark.gpu
@pytest.mark.parametrize("make", [gpt2, bert, llama])
def test_language_model_at_two_sizes(make):
    check_training(make, language_batch, [(3, 24), (5, 40)], dynamic=True)
