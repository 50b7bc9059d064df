"""Networks that turn images into features."""

from fscil_lab.encoders.encoder import NORMALISATIONS, Encoder, History, rotate

__all__ = ["NORMALISATIONS", "Encoder", "History", "rotate"]
