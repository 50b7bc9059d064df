"""What every method is: its settings, its presets, and the five hooks of a training step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, field_serializer, field_validator, model_validator
from torch import Tensor

from fscil_lab.config import Count, Pixels, Positive
from fscil_lab.encoders.backbones import as_backbone, stored_backbone
from fscil_lab.encoders.encoder import Encoder
from fscil_lab.heads import OWN, head_setting, stored_head
from fscil_lab.methods import shared_presets
from fscil_lab.methods.interfaces import Incremental, OwnHead
from fscil_lab.methods.parts import CosineClassifier, cross_entropy
from fscil_lab.methods.presets import Choice, Preset, choose
from fscil_lab.training.network import Batch, Network
from fscil_lab.training.settings import TrainingSettings

if TYPE_CHECKING:
    from fscil_lab.tables import Table


class Method(TrainingSettings):
    """A way to train an encoder on the base classes, and the base class of your own.

    As it stands it trains a cosine classifier by cross-entropy. A subclass adds settings as
    annotated attributes, and overrides what differs. `build` is called once; then each step is
    `draw_views`, `encode`, `losses`, the optimiser, and `after_step`. For more than that, mix in
    `TwoStage`, `Episodic`, `OwnHead` or `Incremental`.

    A setting has its default, unless the preset gives it, unless it is passed in. A subclass that
    changes an inherited default outranks the presets that it inherits.

    Example:
        >>> import fscil_lab as fl
        >>> class Shrunk(fl.Method):
        ...     weight: float = 0.01
        ...     def losses(self, batch):
        ...         size = batch.features.square().mean()
        ...         return super().losses(batch) | {"size": self.weight * size}
        >>> run = fl.train("leaves", Shrunk(weight=0.1), "smoke", progress=False)
        >>> list(run.curves)
        ['ce', 'size']
    """

    name: ClassVar[str] = "method"
    """On the command line and in folder names; by default the class's, in lower case."""
    title: ClassVar[str] = "Method"
    """In tables and figures; by default the class's name."""
    presets: ClassVar[Sequence[Preset]] = shared_presets.PRESETS
    """This class's own rows. They apply after those of its parents."""
    published_on: ClassVar[Sequence[str]] = ()
    """The data sets on which `paper` is its authors' own recipe."""
    keeps: ClassVar[str] = "not stated"
    """What an `Incremental` method holds of earlier classes: images, features or nothing."""
    capturable: ClassVar[bool] = False
    """Allows compilation and CUDA graphs, and is not inherited. `encode`, `losses` and
    `after_step` must then not depend on a tensor's value in Python: no `.item()`, no `if` on a
    tensor, and no indexing by a boolean mask."""

    backbone: Any = "resnet20"
    """The network: resnet9, resnet8, resnet12, resnet20, resnet18_cifar, resnet18, resnet34,
    resnet50, resnet101, a timm model's name, an nn.Module class, or file.py:Class."""
    pretrained: bool = False
    """Start from pretrained weights: ImageNet's for a ResNet, or else timm's default ones."""
    patch_mean: bool = False
    """For a timm ViT, join the mean of its patch tokens to its class token."""
    normalisation: Literal["cifar100", "imagenet"] = "cifar100"
    """Whose mean and standard deviation scale the pixels. A pretrained timm model has its own."""
    test_resize: Pixels = 32
    """The test transform scales an image to this, and then cuts out `image_size`."""
    test_squash: bool = True
    """Scale both edges of a test image to `test_resize`, or only the short one."""
    test_zoom: Annotated[float, Field(ge=1, le=2)] = 1.0
    """Above 1, average each feature with that of the image so much enlarged. Random crops enlarge
    objects in training, so a network knows them best at more than their size."""
    logit_scale: Positive = 32.0
    """s = 1/τ, which turns the classifier's cosines into logits."""
    head: Any = "ncm"
    """What classifies in its results: a head, its name or file.py:Class; or `own`, for a method
    that brings one."""
    mirror: bool = False
    """Average each feature with that of the mirrored image, in its results."""
    train_images: Count = 0
    """Use only this many training images of each base class; 0 uses all."""
    test_images: Count = 0
    """Use only this many test images of each class; 0 uses all."""

    def build(self, encoder: Encoder, classes: int) -> Network:
        """Put a fresh encoder together with whatever else training needs.

        Args:
            encoder: with `encoder.width` features. Set `encoder.rotations` if its results should
                fuse rotated images.
            classes: the number of base classes.
        """
        classifier = CosineClassifier(encoder.width, classes, self.logit_scale)
        return Network(encoder, classifier=classifier)

    def draw_views(
        self, images: Tensor, aspects: np.ndarray, generator: np.random.Generator
    ) -> Tensor:
        """Augment the images of many steps at once. `self.augment` gives one view by the settings.

        Args:
            images: uint8 (N, 3, S, S), each squashed into a square.
            aspects: (N,), each image's true width / height.
            generator: the source of every random draw, so that a run repeats and resumes.

        Returns:
            (N, V, ..., 3, H, W) pixels from 0 to 255.
        """
        return torch.stack([self.augment(images, aspects, generator) for _ in range(self.views)], 1)

    def encode(self, network: Network, views: Tensor, labels: Tensor, epoch: Tensor) -> Batch:
        """Run the networks on one step's views (B, V, 3, H, W), in half precision if faster."""
        features = network.encoder(views.flatten(0, 1)).unflatten(0, views.shape[:2])
        return Batch(features.transpose(0, 1), labels, epoch, network)

    def losses(self, batch: Any) -> dict[str, Tensor]:
        """Named, weighted scalars in float32, from what `encode` returned.

        The loop minimises their sum and plots each. A detached one is therefore only plotted.
        """
        return {"ce": cross_entropy(batch.network.classifier(batch.features), batch.labels)}

    def after_step(self, batch: Any) -> None:
        """Update whatever does not learn by gradient, such as a queue."""

    @property
    def label(self) -> str:
        """Its name in results, which may say which of its parts are switched on."""
        return self.title

    def resolve(self, preset: str, dataset: str) -> Self:
        """A copy with every setting filled in, as a preset has it for a data set's name."""
        chosen = self._choose(preset, dataset)
        return self.replace(**{name: choice.value for name, choice in chosen.items()})

    def explain(self, preset: str, dataset: str) -> "Table":
        """A table of each setting under a preset, and where its value came from."""
        from fscil_lab.tables import Table

        values = self.resolve(preset, dataset).readable()
        sources = {name: choice.source for name, choice in self._choose(preset, dataset).items()}
        rows = [(name, str(values[name]), source) for name, source in sources.items()]
        caption = f"{self.label} on {dataset}: {self.describe_preset(preset, dataset)}."
        return Table(rows, columns=["setting", "value", "from"]).captioned(caption)

    def describe_preset(self, preset: str, dataset: str) -> str:
        """Its name, and a plain word where it is not what the name suggests."""
        if preset == "paper" and self.published_on and dataset not in self.published_on:
            return "paper preset (adapted: its authors publish no recipe for this data)"
        return f"{preset} preset" + " (provisional)" * (preset == "best")

    def _choose(self, preset: str, dataset: str) -> dict[str, Choice]:
        chosen = choose(self, preset, dataset)
        if isinstance(self, OwnHead | Incremental) and not chosen["head"].wanted:
            chosen["head"] = Choice(OWN, "default")
        return chosen

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        cls.title = vars(cls).get("title", cls.__name__)

    # By the setting's name, so that these still hold where a subclass gives it another type.
    _as_backbone = field_validator("backbone", mode="plain")(as_backbone)
    _as_head = field_validator("head", mode="plain")(head_setting)
    _store_backbone = field_serializer("backbone", when_used="json")(staticmethod(stored_backbone))
    _store_head = field_serializer("head", when_used="json")(staticmethod(stored_head))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        both = {"test_resize", "image_size"} <= self.model_fields_set
        if both and self.test_resize < self.image_size:
            raise ValueError("test_resize must be at least image_size")
        if self.head == OWN and not isinstance(self, OwnHead | Incremental):
            raise ValueError("it has no head of its own")
        return self
