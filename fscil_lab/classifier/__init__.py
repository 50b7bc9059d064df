"""Learning the user's own classes from a few photos each."""

from fscil_lab.classifier.choosing import choose
from fscil_lab.classifier.model import Classifier

__all__ = ["Classifier", "choose"]
