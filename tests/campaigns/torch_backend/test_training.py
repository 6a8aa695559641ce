"""A small GPT learns as it does in eager mode."""

import pytest

from tests.campaigns.torch_backend.training import compare


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
def test_the_loss_follows_eagers(mode):
    eager, ours = compare(mode)
    assert ours[-1] < ours[0] / 4
    assert (ours - eager).abs().max() < 0.1
