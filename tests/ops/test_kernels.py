"""Each fast route beside its plain twin."""

import pytest
import torch

from tests.helpers import gap
from vmt.ops.attention import fused_attention, plain_attention, unshifted_attention
from vmt.ops.int8 import to_bytes, zero_point


@pytest.mark.parametrize("mask", [None, (2, 3, 7, 9), (4, 1, 1, 9), (7, 9)])
def test_unshifted_attention_is_plain_attention(mask):
    query, key, value = torch.randn(4, 3, 7, 8), torch.randn(4, 3, 9, 8), torch.randn(4, 3, 9, 8)
    inputs, grad = [query, key, value, mask and torch.randn(mask)], torch.randn(4, 3, 7, 8)
    tracked = [each.requires_grad_() for each in inputs if each is not None]
    outputs = unshifted_attention(*inputs, 0.3), plain_attention(*inputs, 0.3)
    assert gap(*outputs) < 1e-5
    assert max(map(gap, *(torch.autograd.grad(each, tracked, grad) for each in outputs))) < 1e-5


@pytest.mark.parametrize("shift", [-300, -60, 60, 300])
def test_scores_out_of_range_take_the_usual_route(shift):
    heads, mask = torch.randn(3, 2, 2, 5, 8).bfloat16(), torch.zeros(2, 1, 5, 5).bfloat16()
    mask[1, 0, 2] = shift
    assert unshifted_attention(*heads, mask, 0.3) is None
    assert torch.equal(fused_attention(*heads, mask, 0.3, 0), plain_attention(*heads, mask, 0.3))


@pytest.mark.parametrize("floor", [None, -0.28])
def test_bytes_are_within_half_a_step_of_any_token(floor):
    x = torch.randn(60, 33) * torch.logspace(-8, 8, 60)[:, None]
    x[0], x[1] = 0, -x[30].abs()
    x = x.clamp(min=floor) if floor else x
    whole, scales = to_bytes(x.clone(), floor)
    assert ((whole.float() - zero_point(floor) - x / scales).abs() < 0.501).all()
    assert (scales <= x.abs().amax(1, keepdim=True) / 126 + 0.012).all()
