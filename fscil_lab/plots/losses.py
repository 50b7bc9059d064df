"""Loss curves: one small panel a term, as their scales differ."""

from collections.abc import Mapping, Sequence
from typing import Any

from fscil_lab.plots.style import PALETTE, Sheet, styled

TERMS = {
    "ce": "cross-entropy",
    "ssc": "λ_ssc · L_ssc",
    "moti": "λ_MoTi · L_MoTi",
    "kd": "α · distillation",
    "ssl": "SimSiam loss",
    "spread": "spread (1 sound, 0 collapsed)",
}
Curves = Mapping[str, Sequence[float]]


@styled
def loss_figure(
    stages: Sequence[tuple[str, Curves]], caption: str, epochs: int | None = None
) -> Sheet:
    """`stages` are (title, curves); `epochs` fixes the axis of a run that is still going."""
    panels = [
        (title, curves, term) for title, curves in stages for term in curves if term != "epoch"
    ]
    figure = Sheet(max(6, 2.7 * len(panels)), 2.7)
    axes = figure.subplots(1, max(1, len(panels)), squeeze=False)[0]
    for index, (title, curves, term) in enumerate(panels):
        look: dict = {
            "color": PALETTE[index % len(PALETTE)],
            "marker": "." * (len(curves[term]) < 20),
        }
        axes[index].plot(curves["epoch"], curves[term], **look)
        axes[index].set(title=title, xlabel="epoch", ylabel=TERMS.get(term, term), xlim=(0, epochs))
        axes[index].grid(axis="y")
    figure.caption(caption if panels else f"No training step was taken. {caption}")
    return figure


def run_figure(about: Mapping[str, Any]) -> Sheet:
    stages = [(s["title"], s["curves"]) for s in (about["earlier_stage"], about) if s]
    caption = (
        f"Measured here: training on {about['data']}, {about['preset']} preset, seed "
        f"{about['seed']}, {about['seconds']:.0f} s on {about['hardware']}."
    )
    return loss_figure(stages, caption)
