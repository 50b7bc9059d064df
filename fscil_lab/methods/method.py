"""What every method is: a training recipe, the network that it trains, and its presets."""

import inspect
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator
from torch import Tensor

from fscil_lab.config import Count, Positive
from fscil_lab.data.framing import Framing
from fscil_lab.encoders import NORMALISATIONS, Encoder
from fscil_lab.encoders.backbones import BACKBONES
from fscil_lab.errors import check_choice
from fscil_lab.features.features import Features
from fscil_lab.heads import HEADS
from fscil_lab.heads.learner import FrozenLearner, Learner
from fscil_lab.methods import presets
from fscil_lab.methods.parts import CosineClassifier, cross_entropy
from fscil_lab.training.recipe import Network, Recipe, Side
from fscil_lab.training.trainer import Trainer


class Method(Recipe):
    """Subclass it, add settings as annotated attributes, and override `losses`.

    As it stands it trains a cosine classifier by cross-entropy. Settings that are passed in win
    over the preset's; the others come from the preset.
    """

    name: ClassVar[str]
    """On the command line and in folder names; by default the class's, in lower case."""
    title: ClassVar[str]
    """In tables and figures."""

    backbone: str = "resnet20"
    pretrained: bool = False
    """Start from ImageNet weights."""
    normalisation: Literal["cifar100", "imagenet"] = "cifar100"
    test_resize: Side = 32
    """Test images are scaled to this, and then cropped to `image_size`."""
    test_squash: bool = True
    """Scale both sides of a test image to `test_resize`, or only the short one."""
    scale: Positive = 32.0
    """s = 1/τ of the cosine classifier."""
    head: str = "ncm"
    """The head of its results, unless the method has its own."""
    mirror: bool = False
    """Average each feature with that of the mirrored image, in its results."""
    train_images: Count = 0
    """Use only this many training images of each base class; 0 uses all."""
    test_images: Count = 0
    """Use only this many test images of each class; 0 uses all."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())
        cls.title = vars(cls).get("title", cls.__name__)

    @model_validator(mode="after")
    def _checked(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Raise ValueError for settings that cannot work together."""
        check_choice("backbone", self.backbone, BACKBONES)
        check_choice("head", self.head, HEADS)
        if self.turns not in (1, 2, 4):
            raise ValueError("rotations must be 1, 2 or 4")
        if {"test_resize", "image_size"} <= self.model_fields_set and (
            self.test_resize < self.image_size
        ):
            raise ValueError("test_resize must be at least image_size")

    @classmethod
    def published(cls, dataset: str) -> dict[str, Any]:
        """The `paper` preset: what differs from the class's defaults on this data set."""
        return presets.usual_recipe(dataset)

    @classmethod
    def shortened(cls, preset: str) -> dict[str, Any]:
        """What this method changes in the shared `smoke` and `quick` presets."""
        return {}

    @classmethod
    def tuned(cls, preset: str) -> dict[str, Any]:
        """What this method changes in the shared `fast` and `best` presets."""
        return {}

    def resolve(self, preset: str, dataset: str) -> Self:
        """The full settings: the preset's for this data set, under those that were passed in."""
        check_choice("preset", preset, presets.PRESETS)
        fields = type(self).model_fields.items()
        defaults = {name: field.get_default(call_default_factory=True) for name, field in fields}
        settings = defaults | self.published(dataset)
        if preset in ("smoke", "quick"):
            settings |= presets.short_recipe(preset, dataset) | self.shortened(preset)
        elif preset != "paper":
            settings |= presets.tuned_recipe(preset, settings) | self.tuned(preset)
        chosen = self._own_defaults() | self.given()
        return type(self)(**presets.adapted(settings, chosen) | chosen)

    def _own_defaults(self) -> dict[str, Any]:
        """Defaults that a user's subclass sets are the user's choice, so they win too."""
        own = [c for c in type(self).__mro__ if not c.__module__.startswith("fscil_lab.")]
        names = {name for c in own for name in inspect.get_annotations(c)}
        return {name: getattr(self, name) for name in names & set(type(self).model_fields)}

    @property
    def turns(self) -> int:
        """M, the rotations of an image that the trained encoder fuses."""
        return 1

    @property
    def label(self) -> str:
        """Its name in results, which may say which parts are switched on."""
        return self.title

    def shared_settings(self) -> dict[str, Any]:
        """Those that every method has, to start another stage's from."""
        return self.model_dump(include=set(Method.model_fields))

    def earlier_stage(self, seed: int) -> "tuple[Method, int] | None":
        """A method to train first, such as a teacher, and its seed. `build` gets its network."""
        return None

    def recipe(self, labels: np.ndarray) -> Recipe:
        """What the loop follows in session 0, given its images' labels: as a rule, the method."""
        return self

    def build_encoder(self) -> Encoder:
        framing = Framing(self.image_size, self.test_resize, self.test_squash)
        colours = NORMALISATIONS[self.normalisation]
        return Encoder(self.backbone, framing, colours, self.turns, self.pretrained)

    def build(self, encoder: Encoder, classes: int, earlier: Network | None) -> Network:
        """The encoder with whatever else training needs, for `classes` base classes."""
        return Network(encoder, classifier=CosineClassifier(encoder.width, classes, self.scale))

    def losses(self, batch: Any) -> dict[str, Tensor]:
        return {"ce": cross_entropy(batch.network.classifier(batch.features), batch.labels)}

    def concern(self, latest: dict[str, float]) -> str | None:
        """A warning, if the last steps' losses and monitors show that training went wrong."""
        return None

    def kept_state(self, network: Network) -> dict[str, Tensor]:
        """What a run stores beside the encoder: the parts that were trained."""
        trained = {name.split(".")[0] for name, p in network.named_parameters() if p.requires_grad}
        parts = trained - {"encoder"}
        return {name: t for name, t in network.state_dict().items() if name.split(".")[0] in parts}

    def learner(self, network: Network, features: Features, trainer: Trainer) -> Learner:
        """How later sessions are learnt: by default, by `head` on the frozen encoder."""
        return FrozenLearner(features, HEADS[self.head]())
