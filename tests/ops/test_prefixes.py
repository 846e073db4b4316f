import random

import pytest
import torch

from tests.helpers import gap, scrambled
from vmt.models.text_tower import TextTowerConfig
from vmt.nn.context import Context
from vmt.ops.prefixes import pack_prefixes


@pytest.mark.parametrize("positions", ["learned", "sinusoidal", "rotary", "relative"])
@pytest.mark.parametrize("count", [1, 7, 300])
def test_a_packed_batch_equals_each_text_alone(positions, count):
    config = TextTowerConfig(width=32, depth=2, heads=2, vocabulary=9, length=12, end_id=2, positions=positions)
    tower, draws = scrambled(config.build()), random.Random(count)
    texts = [[1, *draws.choices([0, 3, 8], k=draws.randrange(11)), 2] for _ in range(count)]
    alone = [tower.stack(tower.tokens(torch.tensor([text])), Context(causal=True))[0, -1] for text in texts]
    # What follows the first end token, be it a larger id or another end token, must not matter.
    padded = torch.tensor([text + draws.choices([0, 2, 8], k=12 - len(text)) for text in texts])
    assert gap(tower(padded), torch.stack(alone)) < 1e-5


def test_a_shared_prefix_is_there_once():
    packed = pack_prefixes([[1, 5, 6, 7, 2], [1, 5, 6, 8, 2], [1, 5, 6, 7, 2]], torch.device("cpu"))
    assert packed.ids.tolist() == [[1, 5, 6, 7, 2, 8, 2]]
    assert packed.order.tolist() == [0, 1, 0]
