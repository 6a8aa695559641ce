import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def products_in_torch(monkeypatch):
    """Lets a matrix product stand for any call of torch, on a GPU as on the CPU."""
    monkeypatch.setattr("fuser_mlir.torch_backend.support._is_faster_in_torch", lambda node: True)
