"""What one class's test images are taken for."""

import numpy as np

from fscil_lab.evaluation.result import Result
from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.plots.view import View

ROWS = 6


class ConfusionView(View):
    @styled
    def __init__(self, result: Result) -> None:
        self.figure = Sheet(7.5, 3.6)
        ax, rows = self.figure.subplots(), min(ROWS, result.protocol.classes)
        self.bars = ax.barh(np.arange(rows) + 0.22, np.zeros(rows), height=0.32)
        self.names = [ax.text(0.5, row, "", va="bottom") for row in range(rows)]
        ax.set(
            xlim=(0, 100),
            xticks=range(0, 101, 20),
            ylim=(rows - 0.5, -0.6),
            yticks=[],
            xlabel="% of its test images, last session",
        )
        self.title = ax.set_title(" ", loc="left")
        self.moving = [*self.bars, *self.names, self.title]
        self.caption = self.figure.caption(result.caption, " ")

    @styled
    def show(self, result: Result, label: int) -> Sheet:
        counts = np.bincount(
            result.predictions[-1][result.labels == label], minlength=len(result.classes)
        )
        for bar, text, other in zip(
            self.bars, self.names, np.argsort(-counts, kind="stable"), strict=False
        ):
            share, is_base = 100 * counts[other] / counts.sum(), other < result.protocol.base
            kind = "right" if other == label else "base" if is_base else "new"
            bar.set(
                width=share,
                color={"right": style.GREEN, "base": style.BLUE, "new": style.ORANGE}[kind],
            )
            text.set_text(
                f"{style.shorten(result.classes[other], 40)} ({kind}): {share:.0f}%" * bool(share)
            )
        self.title.set_text(f"What {style.shorten(result.classes[label], 40)} is taken for")
        self.figure.caption(result.caption)
        return self.figure
