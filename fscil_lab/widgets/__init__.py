"""Thin ipywidgets layers over the plots."""

from fscil_lab.widgets.explore import cam, cka, confusions, prior_playground, real_prior, tsne
from fscil_lab.widgets.fetch import fetch_cifar100
from fscil_lab.widgets.source import source
from fscil_lab.widgets.stepper import Stepper
from fscil_lab.widgets.teach import Teach
from fscil_lab.widgets.training import sweep, train

__all__ = [
    "Stepper",
    "Teach",
    "cam",
    "cka",
    "confusions",
    "fetch_cifar100",
    "prior_playground",
    "real_prior",
    "source",
    "sweep",
    "train",
    "tsne",
]
