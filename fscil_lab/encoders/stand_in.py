"""What is known of the encoder behind stored features, when its network is not at hand."""

from torch import Tensor, nn

from fscil_lab.encoders.encoder import NORMALISATIONS, Encoder, History
from fscil_lab.errors import FscilError
from fscil_lab.images.transform import TestTransform


class StandIn(Encoder):
    """It labels results. Given an image, it raises `refusal`.

    `shape` is a feature's (M, d), and `cost` its parameters and FLOPs, or 0 where not known.
    """

    def __init__(
        self,
        refusal: FscilError,
        backbone: str,
        history: History,
        shape: tuple[int, ...],
        image_size: int = 32,
        cost: tuple[int, int] = (0, 0),
    ) -> None:
        transform = TestTransform(image_size, image_size)
        super().__init__(nn.Identity(), backbone, transform, NORMALISATIONS["imagenet"])
        self.refusal, self.history, self.cost = refusal, history, cost
        self.rotations, self.width = shape

    def _features(self, normalised: Tensor) -> Tensor:
        raise self.refusal

    def blocks(self) -> dict[str, nn.Module]:
        return {}
