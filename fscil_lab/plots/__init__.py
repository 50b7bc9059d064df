"""From numbers to matplotlib figures, in one style. Each function returns its figure."""

from fscil_lab.plots.cam import cam_figure
from fscil_lab.plots.cka import cka_figure
from fscil_lab.plots.diagrams import motic_diagram, ssfe_diagram
from fscil_lab.plots.images import (
    gallery_figure,
    look_alikes_figure,
    protocol_figure,
    samples_figure,
    views_figure,
)
from fscil_lab.plots.matrix import matrix_figure
from fscil_lab.plots.prior import prior_figure
from fscil_lab.plots.sessions import accuracy_figure, comparison_figure, session_figure
from fscil_lab.plots.sweeps import sweep_figure
from fscil_lab.plots.tsne import tsne_figure

__all__ = [
    "accuracy_figure",
    "cam_figure",
    "cka_figure",
    "comparison_figure",
    "gallery_figure",
    "look_alikes_figure",
    "matrix_figure",
    "motic_diagram",
    "prior_figure",
    "protocol_figure",
    "samples_figure",
    "session_figure",
    "ssfe_diagram",
    "sweep_figure",
    "tsne_figure",
    "views_figure",
]
