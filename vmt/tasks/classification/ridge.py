"""What all the other samples say of each one's label, from frozen features and without training anything twice.

Ridge regression has a closed form for leaving one sample out, so a single fit cross-validates all of them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from vmt.tasks.classification.metrics import multi_hot

_PENALTY = 0.3
_MOST_LANDMARKS = 3000
_BLOCK = 4096


class Ridge:
    """The kernel is exp(cosine - 1) between centred features. Past 3,000 samples, Nyström's method approximates it."""

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self.labels, self.classes = labels, classes
        self._centre = features.mean(0)
        self._units = F.normalize(features - self._centre)
        chosen = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:_MOST_LANDMARKS]
        self._landmarks = self._units[chosen]
        gram = self._kernel(self._landmarks).double() + 1e-3 * torch.eye(len(chosen))
        self._root = torch.linalg.cholesky(gram).float()
        self.blocks = torch.arange(len(features)).split(_BLOCK)
        self._shares = labels[labels >= 0].bincount(minlength=classes) / len(labels)

    def _kernel(self, units: Tensor) -> Tensor:
        return (units @ self._landmarks.T - 1).exp_()

    def _mapped(self, rows: Tensor) -> Tensor:
        """Vectors whose dot products are the kernel."""
        return torch.linalg.solve_triangular(self._root.T, self._kernel(self._units[rows]), upper=True, left=False)

    def targets(self, rows: Tensor) -> Tensor:
        return multi_hot(self.labels[rows], self.classes)

    def fit(self, weights: Tensor) -> None:
        """Each sample counts by its weight."""
        gram, moments = _PENALTY * torch.eye(len(self._root)), torch.zeros(len(self._root), self.classes)
        for rows in self.blocks:
            mapped = self._mapped(rows)
            weighted = mapped.T * weights[rows]
            gram.addmm_(weighted, mapped)
            moments.addmm_(weighted, self.targets(rows) - self._shares)
        self._weights, self._inverse = weights, torch.cholesky_inverse(torch.linalg.cholesky(gram.double())).float()
        self._solution = self._inverse @ moments

    def left_out(self, rows: Tensor) -> Tensor:
        """(rows, classes): each one's targets as predicted by a fit to all the other samples."""
        mapped = self._mapped(rows)
        leverage = (self._weights[rows] * (mapped @ self._inverse * mapped).sum(1))[:, None]
        own = self.targets(rows) - self._shares
        return (mapped @ self._solution - leverage * own) / (1 - leverage) + self._shares


def linear_ridge(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A linear layer's weight and bias, with the penalty that predicts left-out samples best."""
    mean, shares = features.mean(0), targets.mean(0)
    left, values, right = torch.linalg.svd(features - mean, full_matrices=False)
    projected = left.T @ (targets - shares)

    def left_out_error(penalty: Tensor) -> float:
        kept = values**2 / (values**2 + penalty)
        residuals = targets - shares - (left * kept) @ projected
        return float((residuals / (1 - 1 / len(features) - left**2 @ kept)[:, None]).square().mean())

    usual = values.square().sum().clamp(min=1e-12) / features.shape[1]
    penalty = min(usual * torch.logspace(1.5, -2, 8), key=left_out_error)
    weight = projected.T * (values / (values**2 + penalty)) @ right
    return weight, shares - weight @ mean
