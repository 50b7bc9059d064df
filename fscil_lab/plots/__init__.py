"""From numbers to matplotlib figures, in one style. Each function returns its figure."""

from fscil_lab.plots.images import protocol_figure, samples_figure, views_figure
from fscil_lab.plots.sessions import accuracy_figure, comparison_figure, session_figure

__all__ = [
    "accuracy_figure",
    "comparison_figure",
    "protocol_figure",
    "samples_figure",
    "session_figure",
    "views_figure",
]
