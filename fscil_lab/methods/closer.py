"""CLOSER (Oh et al., arXiv 2410.05627), MoTiC's ancestor: both of its ideas, within one batch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Positive, Size, Weight
from fscil_lab.methods import presets
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import EXCLUDED
from fscil_lab.training.recipe import Batch

PAPER: dict[str, dict[str, Any]] = {
    "miniimagenet": {"lambda_inter": 0.5},
    "cub200": {"lambda_inter": 1.5, "lambda_ssc": 0.01},
}


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class CLOSER(Method):
    name = "closer"
    title = "CLOSER"
    capturable = True

    lambda_ssc: Weight = 0.1
    lambda_inter: Weight = 1.0
    temperature: Positive = 1 / 32
    views: Size = 3

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        recipe = presets.motic_recipe(dataset)
        epochs = recipe.get("epochs", 200)
        steps = {"schedule": "milestones", "milestones": (epochs * 8 // 10, epochs * 9 // 10)}
        return recipe | steps | PAPER.get(dataset, {})

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        return {"views": 2}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        views, count, _ = batch.features.shape
        unit = F.normalize(batch.features, dim=-1).flatten(0, 1)
        cosines = unit @ unit.T
        rows = torch.arange(views * count, device=unit.device)
        itself = rows[:, None] == rows
        other_views = (rows[:, None] % count == rows % count) & ~itself
        labels = batch.labels.repeat(views)

        log_odds = (cosines / self.temperature).masked_fill(itself, EXCLUDED).log_softmax(1)
        return super().losses(batch) | {
            "ssc": -self.lambda_ssc * masked_mean(log_odds, other_views),
            "inter": -self.lambda_inter * masked_mean(cosines, labels[:, None] != labels),
        }
