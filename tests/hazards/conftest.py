import pytest


@pytest.fixture
def torch():
    """torch, seeded. Afterwards its cached memory goes back, for tests in other processes."""
    import torch

    torch.manual_seed(0)
    yield torch
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
