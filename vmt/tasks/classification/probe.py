"""A linear probe: logistic regression on a frozen model's features."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vmt.base import world
from vmt.base.card import Card
from vmt.base.console import log, track
from vmt.base.errors import require
from vmt.base.hardware import pick_device
from vmt.data.batches import Data, Source
from vmt.data.labelled import Labelled
from vmt.data.sources.pictures import LabelledPictures
from vmt.hub.saving import save
from vmt.passes.rewrite import twin
from vmt.tasks.classification.metrics import multi_hot
from vmt.tasks.classification.objective import Classification
from vmt.tasks.classification.report import write_class_report
from vmt.tasks.classification.ridge import linear_ridge
from vmt.train.curves import plot_curves
from vmt.train.fit import default_workers, summary
from vmt.train.run import open_run
from vmt.train.settings import Settings

_STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0)
_START_SPREAD, _START_PICTURES = 1.5, 2000


def fit_probe(objective: Classification, data: Data, config: Settings) -> dict[str, float]:
    """Each "step" tries a weaker penalty. It leaves the same files as `fit`."""
    require(config.init, "--probe needs --init, as random features tell little")
    require(not config.ewc, "--probe changes no weights that --ewc could hold")
    require(world.size() == 1, "--probe runs in one process, without torchrun")
    model, encode = objective.model, _encoder(objective, data, config)
    with open_run(config, data) as run, torch.no_grad():
        features, labels, _ = encode(_pictures(data.train))
        val_features, val_labels, indices = encode(_pictures(data.val))
        run.metrics.write_text("")
        best: dict[str, float] = {}
        for step, strength in enumerate(_STRENGTHS, 1):
            weight, bias = _regress(features, labels, model.card, strength)
            scores = objective.scores(val_features @ weight.T + bias, val_labels)
            run.log(step, C=strength, **{f"val_{name}": value for name, value in scores.items()})
            if scores["score"] > best.get("score", -np.inf):
                best = {"step": step, **scores}
                model.head.load_state_dict({"weight": weight, "bias": bias})
        model = objective.as_saved(model, best)
        for name in ("best", "last"):
            save(model, run.folder / name)
        plot_curves(run.history(), run.folder / "curves.png")
        paths = _pictures(data.val).inputs.take(indices.tolist())
        write_class_report(run.folder, model.card, model.head(val_features), val_labels, paths)
    log.info(f"probe: {summary(best)}; in {run.folder / 'best'}")
    return best


def start_from_probe(objective: Classification, data: Data, config: Settings) -> None:
    """Fit a new head before tuning, whose gradients would otherwise distort good features (Kumar et al. 2022).

    That head also competes for `best/`, so tuning cannot end clearly below it.
    """
    model, source = objective.model, data.train
    assert isinstance(source, LabelledPictures)
    objective.evaluate_at_start = True
    head = model.head.state_dict()
    if head["weight"][objective.columns].any() or (config.folder / "resume.pt").exists():
        return
    strata = source.data.rarest_labels()
    order = np.argsort(strata, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    some = source.data.take(order[rank < max(2, _START_PICTURES // len(source.data.classes))])
    features, labels, _ = _encoder(objective, data, config, min(source.size_at(0)))(some)
    weight, bias = linear_ridge(features, multi_hot(labels, len(objective.card.labels)))
    # Scaling changes no answer. A large head would fit the data by tiny changes below it, and so learn no features.
    scale = _START_SPREAD / (features @ weight.T).std(0).mean().clamp(min=0.1)
    bias = (bias - 0.5) * scale if objective.card.multi_label else bias * scale
    head["weight"][objective.columns], head["bias"][objective.columns] = (
        (weight * scale).to(model.device),
        bias.to(model.device),
    )


def _pictures(source: Source) -> Labelled:
    assert isinstance(source, LabelledPictures)
    return source.data


def _encoder(
    objective: Classification, data: Data, config: Settings, side: int | None = None
) -> Callable[[Labelled], list[Tensor]]:
    """A function from pictures, at the model's size or with this `side`, to their features, labels and indices."""
    model = twin(objective.model).to(pick_device(config.device)).eval()
    if side and side < min(model.processor.image.size):
        model.update_card(image=model.processor.image.at(side))

    def encode(pictures: Labelled) -> list[Tensor]:
        source = LabelledPictures(pictures, model.processor)
        batches = replace(data, val=source).validation(16, config.workers or default_workers(model.device))
        return objective.predict(model, track(batches, "encoding", "batches", -(-len(source) // 16)), "features")

    return encode


def _regress(features: Tensor, labels: Tensor, card: Card, strength: float) -> tuple[Tensor, Tensor]:
    """A head's weight and bias. With several labels a picture, each is a yes-or-no question of its own."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    mean, spread = features.mean(0), features.std(0).mean()

    def solve(targets: Tensor, count: int) -> Tensor:
        """(count, width + 1). A class that training never saw is never predicted."""
        rows = torch.zeros(count, features.shape[1] + 1)
        seen = targets.unique().long()
        rows[:, -1] = -30
        rows[seen] = 0
        if len(seen) > 1:
            solver = LogisticRegression(alpha=1 / strength, class_weight="balanced", max_iter=300)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                solver.fit(((features - mean) / spread).numpy(), targets.numpy())
            found = torch.from_numpy(np.column_stack((solver.coef_, solver.intercept_))).float()
            rows[seen[-len(found) :]] = found  # of two classes, scikit-learn gives only the second
        return rows

    classes = len(card.labels)
    if card.multi_label:
        rows = torch.cat([solve(column, 2).diff(dim=0) for column in multi_hot(labels, classes).T])
    else:
        rows = solve(labels[:, 0], classes)
    weight = rows[:, :-1] / spread
    return weight, rows[:, -1] - weight @ mean
