"""Thin ipywidgets layers over the plots."""

from fscil_lab.widgets.stepper import Stepper
from fscil_lab.widgets.training import TrainingPanel, train

__all__ = ["Stepper", "TrainingPanel", "train"]
