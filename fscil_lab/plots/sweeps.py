"""Accuracy and the similarity between classes, against a swept setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fscil_lab.errors import FscilError, check_choice
from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.runs.sweep_result import Sweep
from fscil_lab.symbols import setting_name

PLATE = {"facecolor": "white", "alpha": 0.8, "pad": 0.5, "lw": 0}
PANELS = {
    "last": "last session, all classes (%)",
    "new": "last session, new classes (%)",
    "cosine": "cosine between base classes",
}


@styled
def sweep_figure(sweeps: Sweep | Sequence[Sweep], key: str = "lambda_moti") -> Sheet:
    """Accuracy against the setting `key` (MoTiC's Fig. 4), with a row of panels for each sweep."""
    sweeps = [sweeps] if isinstance(sweeps, Sweep) else sweeps
    if not sweeps:
        raise FscilError("There is no sweep to draw.")
    for sweep in sweeps:
        check_choice("grid key", key, sweep.records[0]["point"])
    figure = Sheet(10, 2.6 * len(sweeps) + 0.6)
    for sweep, axes in zip(sweeps, figure.subplots(len(sweeps), 3, squeeze=False), strict=True):
        curves: dict[str, list[Any]] = {}
        for record in sweep.records:
            others = [f"{setting_name(k)} = {v}" for k, v in record["point"].items() if k != key]
            curves.setdefault(", ".join([record["method"], *others]), []).append(record)
        for ax, (metric, label) in zip(axes, PANELS.items(), strict=True):
            for index, (name, records) in enumerate(curves.items()):
                colour = style.PALETTE[index % 11] if len(curves) > 1 else style.method_colour(name)
                scored = [(_position(r["point"][key]), r[metric]) for r in records if metric in r]
                values = sorted({x for x, _ in scored})
                means = [np.mean([y for x, y in scored if x == value]) for value in values]
                ax.plot(values, means, color=colour, marker=style.MARKERS[index % 10], label=name)
                if len(curves) == 1 and len(values) <= 8:
                    for x, y in zip(values, means, strict=True):
                        written = f"{y:.2f}" if metric == "cosine" else f"{y:.1f}"
                        above: dict = {"textcoords": "offset points", "ha": "center", "size": 7}
                        ax.annotate(written, (x, y), (0, 6), bbox=PLATE, **above)
                ax.scatter(
                    [x for x, _ in scored], [y for _, y in scored], s=6, color=colour, alpha=0.4
                )
            ax.set(xlabel=setting_name(key), ylabel=label)
            ax.margins(0.08, 0.2)
            ax.grid(axis="y")
        axes[0].set_title(sweep.data.split(":")[0], loc="left")
        if len(curves) > 1:
            axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.caption(
        *(sweep.caption for sweep in sweeps),
        "Test scores, to report and not to choose by. Lines are means; small dots are seeds.",
    )
    figure.about["sweeps"] = [sweep.records for sweep in sweeps]
    return figure


def _position(value: object) -> float | str:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else str(value)
