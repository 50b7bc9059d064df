"""CLOSER (Oh et al., arXiv 2410.05627)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fscil_lab.config import Positive, Weight
from fscil_lab.methods.method import Method
from fscil_lab.methods.parts import EXCLUDED
from fscil_lab.methods.presets import Preset
from fscil_lab.methods.shared_presets import OTHER_DATA, steps_at
from fscil_lab.training.network import Batch


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class CLOSER(Method):
    """CLOSER (Oh et al., arXiv 2410.05627), MoTiC's ancestor.

    It has the same two ideas, self-supervised contrast and classes that lie close together, but
    within one batch: with no queue, no key encoder and no rotations.
    """

    name = "closer"
    title = "CLOSER"
    capturable = True
    published_on = ("cifar100", "miniimagenet", "cub200")
    presets = (
        Preset("paper", views=3, **steps_at(160, 180)),
        Preset("paper", on="miniimagenet", lambda_inter=0.5),
        Preset("paper", on="cub200", lambda_inter=1.5, lambda_ssc=0.01, milestones=(40, 45)),
        Preset("paper", on="cub200", epochs=50, batch_size=256, lr=0.005, encoder_lr=None),
        Preset("paper", on=OTHER_DATA, milestones=(120, 135)),
        Preset("smoke quick fast best", views=2),
    )

    lambda_ssc: Weight = 0.1
    """The weight of InfoNCE between an image's views."""
    lambda_inter: Weight = 1.0
    """The weight of the mean cosine between classes, which is maximised."""
    temperature: Positive = 1 / 32
    """InfoNCE's."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        views, count, _ = batch.features.shape
        unit = F.normalize(batch.features, dim=-1).flatten(0, 1)
        cosines = unit @ unit.T
        rows = torch.arange(views * count, device=unit.device)
        itself = rows[:, None] == rows
        other_views = (rows[:, None] % count == rows % count) & ~itself
        labels = batch.labels.repeat(views)

        log_p = (cosines / self.temperature).masked_fill(itself, EXCLUDED).log_softmax(1)
        return super().losses(batch) | {
            "ssc": -self.lambda_ssc * masked_mean(log_p, other_views),
            "inter": -self.lambda_inter * masked_mean(cosines, labels[:, None] != labels),
        }
