"""From a method's settings to its untrained network."""

from fscil_lab.encoders import NORMALISATIONS, Encoder, History
from fscil_lab.encoders.backbones import backbone_name, build_backbone, pretraining_of
from fscil_lab.encoders.tokens import has_tokens
from fscil_lab.errors import FscilError
from fscil_lab.images.transform import TestTransform
from fscil_lab.methods.method import Method
from fscil_lab.training.network import Network


def preprocessing(method: Method) -> tuple[TestTransform, tuple]:
    """Its test transform, and its mean and standard deviation."""
    transform = TestTransform(method.image_size, method.test_resize, method.test_squash)
    return transform, NORMALISATIONS[method.normalisation]


def build_encoder(method: Method) -> Encoder:
    """Refuses a network that cannot take the method's images, or gives no features."""
    network = build_backbone(method.backbone, method.image_size, method.pretrained)
    transform, colours = preprocessing(method)
    if method.pretrained and (card := getattr(network, "pretrained_cfg", None)):
        colours = card["mean"], card["std"]
    own = not isinstance(method.backbone, str)
    encoder = Encoder(network, backbone_name(method.backbone), transform, colours, own=own)
    encoder.token_blocks = (-1,) if method.patch_mean and has_tokens(network) else ()
    encoder.zoom = method.test_zoom
    for size in {*method.image_sizes, *encoder.test_sizes}:
        encoder.width = encoder.probe(size).shape[1]
    encoder.history = History(pretraining=pretraining_of(network) if method.pretrained else "none")
    return encoder


def build_network(method: Method, classes: int) -> Network:
    network = method.build(build_encoder(method), classes)
    if not (isinstance(network, Network) and isinstance(network.encoder, Encoder)):
        raise FscilError("`build` must return fscil_lab.Network(encoder, ...), with that encoder.")
    network.encoder.width = network.encoder.probe().shape[1]  # `build` may have changed it
    return network
