"""Trains a small GPT from one seed, in eager mode and in each of the backend's modes.

python -m tests.campaigns.torch_backend.training
"""

import torch
import transformers

from tests.support.compiling import DEVICE

STEPS = 300


def losses(steps, **settings):
    """The text repeats a few random sentences, which the model can learn."""
    torch.manual_seed(0)
    torch.compiler.reset()
    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    config = transformers.GPT2Config(
        vocab_size=512, n_embd=128, n_layer=2, n_head=2, use_cache=False, **no_dropout
    )
    model = transformers.GPT2LMHeadModel(config).to(DEVICE)
    sentences, picks = torch.randint(512, (64, 128), device=DEVICE), torch.randint(64, (steps, 16))
    forward, adam = torch.compile(model, **settings), torch.optim.AdamW(model.parameters(), 1e-3)
    found = []
    for batch in sentences[picks]:
        with torch.autocast(DEVICE, torch.bfloat16):
            found.append(forward(batch, labels=batch).loss)
        found[-1].backward()
        adam.step()
        adam.zero_grad()
    return torch.stack(found).detach()


def compare(mode, steps=STEPS):
    """Returns eager's losses and ours."""
    return losses(steps, disable=True), losses(steps, backend="fuser_mlir", mode=mode)


if __name__ == "__main__":
    for mode in "default", "reduce-overhead", "max-autotune":
        eager, ours = compare(mode)
        print(
            f"{mode}: from {eager[0]:.3f} to {eager[-1]:.3f} in eager mode and {ours[-1]:.3f} here,"
        )
        print(f"  never more than {(ours - eager).abs().max():.3f} apart")
