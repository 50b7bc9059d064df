"""Networks that turn images into features: ours, timm's, and the user's own."""

from fscil_lab.encoders.encoder import NORMALISATIONS, Encoder, History, rotate, virtual_images

__all__ = ["NORMALISATIONS", "Encoder", "History", "rotate", "virtual_images"]
