"""Recall of pictures by their captions, and of captions by their pictures."""

import torch
from torch import Tensor


def recall(images: Tensor, texts: Tensor, pairs: Tensor, read: Tensor | None = None) -> dict[str, dict[str, float]]:
    """Recall at 1, 5 and 10 both ways. `pairs` (pairs, 2) lists the pictures and texts that belong together.

    A picture counts as found by any of its captions, and a caption by any picture that has it.
    Pictures that were not `read` are left out, with their captions.
    """
    pairs = pairs if read is None else pairs[read[pairs[:, 0]]]
    codes = pairs[:, 0] * len(texts) + pairs[:, 1]
    pictures, captions = pairs[:, 0].unique(), pairs[:, 1].unique()

    def nearest(queries: Tensor, keys: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return torch.cat([(part @ keys.T).topk(min(10, len(keys))).indices for part in queries.split(1024)])

    def at_each(found: Tensor) -> dict[str, float]:
        right = torch.isin(found, codes)
        return {str(top): right[:, :top].any(1).double().mean().item() for top in (1, 5, 10)}

    asked = pairs[:, 1:]
    return {
        "text_to_image": at_each(pictures[nearest(texts, images[pictures])][pairs[:, 1]] * len(texts) + asked),
        "image_to_text": at_each(pictures[:, None] * len(texts) + captions[nearest(images[pictures], texts[captions])]),
    }
