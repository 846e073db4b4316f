import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import generalized_box_iou_loss

from tests.helpers import gap
from vmt.ops.boxes import _box_costs, corners
from vmt.ops.dropout import dropout
from vmt.ops.selection import best_of
from vmt.ops.token_loss import token_loss


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("low", [False, True])
def test_token_loss_equals_torchs(smoothing, low):
    inputs = [torch.randn(*shape).requires_grad_() for shape in ((700, 16), (20_000, 16), (20_000,))]
    inputs[1].data += 20  # a shared offset, which must not cost half precision its digits
    targets = torch.randint(20_000, (700,)).masked_fill(torch.rand(700) < 0.2, -1)
    with torch.autocast("cpu", torch.bfloat16, enabled=low):
        ours = token_loss(*inputs, targets, smoothing)
    expected = F.cross_entropy(F.linear(*inputs), targets, ignore_index=-1, reduction="sum", label_smoothing=smoothing)
    assert ours.item() == pytest.approx(expected.item(), rel=1e-3 if low else 1e-5)
    for found, wanted in zip(*(torch.autograd.grad(each * 3, inputs) for each in (ours, expected)), strict=True):
        assert gap(found, wanted) < (0.05 if low else 1e-4)


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(rate):
    dropped = dropout(torch.ones(100_001, 4), rate)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("columns", "count"), [(9, 3), (50_257, 1), (50_257, 8), (8192, 10)])
def test_best_of_equals_topk(columns, count):
    scores = torch.randn(5, columns)
    scores[0, -count:] += 9  # all in the last group, which is not whole
    assert all(map(torch.equal, best_of(scores, count), scores.topk(count)))


def test_token_loss_in_fp16_sums_a_whole_batch_without_overflow():
    hidden, weight = 20 + torch.randn(20 * 256, 8), (0.01 * torch.randn(50, 8)).requires_grad_()
    targets = torch.zeros(len(hidden), dtype=torch.long)
    with torch.autocast("cpu", torch.float16):
        ours = token_loss(hidden, weight, None, targets)
    expected = F.cross_entropy(F.linear(hidden, weight), targets, reduction="sum")
    found, wanted = (torch.autograd.grad(each, weight)[0] for each in (ours, expected))
    assert wanted.abs().max() > 65_504
    assert gap(found, wanted) < 5e-3


def test_the_generalized_overlap_equals_torchvisions():
    found, wanted = (0.05 + torch.rand(300, 4)).requires_grad_(), 0.05 + torch.rand(300, 4) / 2
    losses = _box_costs(found, wanted)[1], generalized_box_iou_loss(corners(found), corners(wanted))
    assert gap(*losses) < 1e-5
    assert gap(*(torch.autograd.grad(each.sum(), found)[0] for each in losses)) < 1e-4
