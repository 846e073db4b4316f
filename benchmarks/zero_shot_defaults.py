"""Measure the zero-shot defaults: templates, the "none of these" threshold, and the weight of examples.

python -m benchmarks.zero_shot_defaults DATA MODEL     (DATA holds imagenet-500/ and flowers/)
"""

import sys
from pathlib import Path

import torch

import vmt
from vmt.apps.prompts import PLAIN_TEMPLATE, label_embeddings, read_labels, read_templates
from vmt.apps.zero_shot import nearest_mean_terms, zero_shot_model
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.tasks.classification.metrics import multi_hot


def thresholds(embedder: vmt.Embedder, data: Path) -> None:
    """Each photo meets ten random labels; either its own is among them, or it is not."""
    named = read_labels("imagenet")
    photos = read_split(data / "imagenet-500", Labelled).matched_to(list(named), list(named.values()), "ImageNet")
    vectors, truth = embedder.images(photos.inputs), torch.from_numpy(photos.labels).long()
    clip = embedder.runner.model
    for templates in [PLAIN_TEMPLATE, "simple"] if clip.config.text.causal else [PLAIN_TEMPLATE]:
        texts = label_embeddings(embedder, list(named.values()), read_templates([templates]))
        print(f"templates {templates!r}: top-1 {((vectors @ texts.T).argmax(1) == truth[:, 0]).float().mean():.1%}")
    fits = zero_shot_model(embedder, named).head(vectors).sigmoid()
    others = (truth + torch.randint(1, 1000, (len(truth), 200))) % 1000
    own, best_other = fits.gather(1, truth), fits.gather(1, others).view(len(truth), -1, 10).amax(2)
    default = 0.5
    for threshold in sorted({default, 0.01, 0.1, 0.3, 0.7, 0.9}):
        kept, refused = (own >= threshold).float().mean(), (best_other < threshold).float().mean()
        mark = "  (default)" * (threshold == default)
        print(f"threshold {threshold:g}: keeps {kept:.1%} of right labels, says none on {refused:.1%}{mark}")


def examples(embedder: vmt.Embedder, data: Path) -> None:
    photos = read_split(data / "flowers", Labelled)
    vectors, truth = embedder.images(photos.inputs), torch.from_numpy(photos.labels)[:, 0].long()
    cosines = vectors @ label_embeddings(embedder, photos.names, [PLAIN_TEMPLATE]).T
    print(f"flowers with no examples: {(cosines.argmax(1) == truth).float().mean():.1%}")
    for shots in (1, 4, 16):
        for strength in (0.5, 1.0, 2.0):
            right = []
            for _ in range(30):
                shown = torch.cat([(truth == each).float().multinomial(shots) for each in truth.unique()])
                pull, offset = nearest_mean_terms(
                    vectors[shown], multi_hot(torch.from_numpy(photos.labels)[shown], 5), strength
                )
                hits = (cosines + vectors @ pull.T + offset).argmax(1) == truth
                right.append(hits[~torch.isin(torch.arange(len(truth)), shown)].float().mean())
            print(f"{shots} examples a class at weight {strength}: {torch.stack(right).mean():.1%}")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        for measure in (thresholds, examples):
            measure(vmt.Embedder(sys.argv[2]), Path(sys.argv[1]))
