"""Layers and idioms that fusion compilers have got wrong, compared with eager mode."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fuser_mlir import DataType, FusionDefinition
from tests.support.compiling import DEVICE
from tests.support.outcomes import BF16, check, ints, rand, tensor


def test_segment_sums_read_back_with_one_segment():
    def share(x, segment):
        totals = x.new_zeros(1, x.size(1)).scatter_add_(0, segment[:, None].expand_as(x), x * x)
        return x / totals[segment]

    check(share, rand(9, 4, grad=True), ints(0, 1, 9))


def test_attention_with_a_padding_row():
    mask = torch.ones(5, 5, device=DEVICE).tril().bool()
    mask[3] = False
    inputs = [rand(2, 5, 8, grad=True) for _ in range(3)]
    check(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, mask), *inputs)


def test_encoder_layer_with_an_all_padding_sample():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, device=DEVICE)
    padding = tensor([[False, False, True, True], [True] * 4])
    check(lambda m, x: m(x, src_key_padding_mask=padding), layer, rand(2, 4, 8, grad=True))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_gradient_of_a_convolution_resized_from_one_pixel(mode):
    layer = nn.Conv2d(1, 2, 4, device=DEVICE)
    check(lambda m, x: [F.interpolate(m(x), n, mode=mode) for n in (1, 3)], layer, rand(1, 1, 4, 4))


def test_adaptive_pool_flattened_and_summed():
    def head(x):
        return F.adaptive_avg_pool2d(x.relu(), 3).flatten(1).sum(1), F.adaptive_max_pool2d(x, 1)

    check(head, rand(3, 5, 7, 8, grad=True))


def test_gated_block_under_autocast():
    def block(layers, x, mask):
        with torch.autocast(DEVICE, BF16):
            h = layers[0](x)
            a, b = (layers[1](h) * layers[2](h).sigmoid() * mask).float().chunk(2, -1)
            return torch.einsum("ikd,jkd->ijd", a, b)

    layers = nn.ModuleList([nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 8)]).to(DEVICE)
    check(block, layers, rand(3, 3, 8, grad=True), rand(3, 3, 1) > -1, tol=5e-2)


def test_group_norm_of_channels_last_images():
    x = rand(2, 8, 5, 6).contiguous(memory_format=torch.channels_last).requires_grad_()
    check(lambda m, x: F.silu(m(x)), nn.GroupNorm(2, 8, device=DEVICE), x, strides=True)


def test_instance_norm_with_running_statistics_in_channels_last():
    x = rand(2, 3, 4, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
    layer = nn.InstanceNorm2d(3, affine=True, track_running_stats=True, device=DEVICE)
    check(lambda m, x: m(x), layer, x)


def test_two_modulated_norms_share_one_table():
    def block(x, table):
        for scale, shift in table.view(2, 2, -1):
            x = x + F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift
        return x

    check(block, rand(2, 70, 24, grad=True), rand(4, 24, grad=True), tol=1e-3)


def test_rotary_embedding_by_complex_products():
    def rotate(x, angles):
        pairs = torch.view_as_complex((x * 2).transpose(1, 2).float().unflatten(-1, (-1, 2)))
        return (
            torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles))
            .flatten(-2)
            .tanh()
        )

    check(rotate, rand(1, 5, 2, 8, grad=True), rand(5, 4, grad=True))


@pytest.mark.parametrize("count", [1, 6])
def test_rows_selected_from_an_expanded_table(count):
    with FusionDefinition() as fd:
        row, index = fd.define_tensor([5]), fd.define_tensor([count], dtype=DataType.Int)
        table = fd.ops.broadcast_in_dim(row, [4, 5], [1])
        fd.add_output(fd.ops.index_select(table, index, 0))
        fd.add_output(fd.ops.index_select(table, index, 1))
    values, places = rand(5), ints(0, 4, count)
    want = [values.expand(count, 5), values[places].expand(4, count)]
    torch.testing.assert_close(list(fd.execute([values, places])), want)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_shuffled_channels_have_eagers_strides(layout):
    x = rand(2, 6, 2, 3).contiguous(memory_format=layout).requires_grad_()
    check(lambda x: F.channel_shuffle(x * 2, 3), x, strides=True)
