"""The session-by-session matrix: how each session's classes fare as later ones arrive."""

import numpy as np

from fscil_lab.evaluation.entries import told_apart
from fscil_lab.plots.sessions import shared_caption
from fscil_lab.plots.style import Sheet, shorten, styled
from fscil_lab.runs.evaluate import Results, entries_of

MOST_WRITTEN = 12  # sessions; more leave no room for a number in each cell


@styled
def matrix_figure(results: Results) -> Sheet:
    """For each of some `results`, a heat map of `result.matrix`. Forgetting runs down a column."""
    entries = entries_of(results)
    figure = Sheet(max(6, 3.3 * len(entries) + 1), 4)
    axes = figure.subplots(1, len(entries), squeeze=False)[0]
    for ax, entry, name in zip(axes, entries, told_apart(entries), strict=True):
        size = entry.first.protocol.sessions + 1
        matrix = np.full((size, size), np.nan)
        matrix[np.tril_indices(size)] = np.mean(
            [np.concatenate(r.matrix) for r in entry.results], 0
        )
        image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=100)
        for (t, j), value in np.ndenumerate(matrix):
            if j <= t and size <= MOST_WRITTEN:
                colour = "white" if value > 60 else "black"
                ax.text(j, t, f"{value:.0f}", ha="center", va="center", color=colour, fontsize=8)
        ticks = range(0, size, 1 + size // 13)
        ax.set(xlabel="classes of session", ylabel="after session", xticks=ticks, yticks=ticks)
        forgetting = entry.cells("", lambda result: result.forgetting)[""]
        ax.set_title(f"{shorten(name, 36)}\nforgetting {forgetting:.1f} points", fontsize=9)
    figure.colorbar(image, ax=axes, label="test accuracy (%)", shrink=0.8)
    figure.caption(shared_caption([entry.first for entry in entries]))
    return figure
