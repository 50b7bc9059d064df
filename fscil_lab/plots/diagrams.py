"""Our own drawings of the two architectures."""

from collections.abc import Mapping, Sequence

from matplotlib.colors import to_rgba

from fscil_lab.plots import style
from fscil_lab.plots.style import Sheet, styled

DATA, LEARNT, FIXED, LOSS = style.GREY, style.BLUE, style.GREEN, style.ORANGE
Box = tuple[float, float, str, str]
"""x, y, text, colour"""


@styled
def diagram(boxes: Mapping[str, Box], arrows: Sequence[str], height: float, caption: str) -> Sheet:
    """An arrow is `from > to`, or `from ~ to` for a dashed one that carries weights, not data."""
    figure = Sheet(10.5, height)
    ax = figure.subplots()
    xs, ys, _, _ = zip(*boxes.values(), strict=True)
    ax.set(xlim=(min(xs) - 0.55, max(xs) + 0.55), ylim=(min(ys) - 0.45, max(ys) + 0.45))
    ax.set_axis_off()
    texts = {}
    for name, (x, y, text, colour) in boxes.items():
        frame = {"boxstyle": "round,pad=0.5", "fc": to_rgba(colour, 0.2), "ec": colour}
        texts[name] = ax.text(x, y, text, ha="center", va="center", bbox=frame, fontsize=8.5)
    for arrow in arrows:
        start, kind, end = arrow.split()
        ends = {"patchA": texts[start].get_bbox_patch(), "patchB": texts[end].get_bbox_patch()}
        line = {"arrowstyle": "-|>", "color": "#333333", "ls": "--" if kind == "~" else "-"}
        ax.annotate("", boxes[end][:2], boxes[start][:2], arrowprops=line | ends, zorder=4)
    figure.caption(
        f"{caption} Blue learns by gradient, green does not, and orange is a loss. Our drawing."
    )
    return figure


def motic_diagram() -> Sheet:
    """MoTiC's training step as a diagram (its Fig. 2)."""
    boxes = {
        "image": (0, 1, "base image x\nlabel y", DATA),
        "query": (1, 2, "query views\n× M rotations", DATA),
        "key": (1, 0, "key view\n× M rotations", DATA),
        "f": (2, 2, "encoder f", LEARNT),
        "follow": (2, 1, "θ′ ← μθ′ + (1−μ)θ", DATA),
        "f'": (2, 0, "key encoder f′", FIXED),
        "w": (3.2, 3, "cosine classifier\nC₀·M virtual classes", LEARNT),
        "q": (3.2, 2, "queries q", DATA),
        "k": (3.2, 0, "keys k⁺", DATA),
        "queue": (4.3, 0, "queue Q of keys\nand labels y·M + m", FIXED),
        "ce": (5.3, 3, "L_ce (Eq. 10)\ntell the classes apart", LOSS),
        "ssc": (3.75, 1, "L_ssc (Eq. 11)\nfind q's own key", LOSS),
        "moti": (5.3, 1.5, "L_MoTi (Eq. 12)\npull other classes close", LOSS),
    }
    arrows = (
        "image > query, image > key, query > f, key > f', f ~ follow, follow ~ f', f > w, f > q"
    )
    arrows += ", f' > k, k > queue, w > ce, q > ssc, k > ssc, queue > ssc, q > moti, queue > moti"
    return diagram(
        boxes,
        arrows.split(", "),
        4,
        "MoTiC's session 0. Afterwards f is frozen, and classes are means (Eq. 14).",
    )


def ssfe_diagram() -> Sheet:
    """SSFE-Net's three stages as a diagram (its Fig. 2)."""
    boxes = {
        "views": (0, 3, "STAGE 1\ntwo views, no labels", DATA),
        "trunk": (1.4, 3, "teacher\nand converter", LEARNT),
        "z": (2.7, 3, "projector\nz₁, z₂", LEARNT),
        "p": (3.8, 3, "predictor\np₁, p₂", LEARNT),
        "ssl": (5, 3, "L_ssl (Eq. 2)\n−cos(p, sg z)", LOSS),
        "image": (0, 1.5, "STAGE 2\nbase image, label y", DATA),
        "t": (1.4, 2, "frozen teacher: t", FIXED),
        "v": (1.4, 1, "student: v", LEARNT),
        "kd": (2.7, 2, "α · L_KL(v, t)", LOSS),
        "mix": (2.7, 1, "β·v + γ·t", DATA),
        "w": (3.8, 1, "cosine\nclassifier", LEARNT),
        "ce": (5, 1, "cross-entropy\n(Eq. 3)", LOSS),
        "shots": (0, 0, "STAGE 3\nshots of new classes", DATA),
        "frozen": (1.4, 0, "frozen student", FIXED),
        "means": (2.7, 0, "class means (Eq. 4)", FIXED),
        "ncm": (4.2, 0, "nearest by cosine (Eq. 5)", DATA),
    }
    arrows = (
        "views > trunk, trunk > z, z > p, p > ssl, trunk ~ t, image > t, image > v, t > kd, v > kd"
    )
    arrows += ", t > mix, v > mix, mix > w, w > ce, v ~ frozen"
    arrows += ", shots > frozen, frozen > means, means > ncm"
    return diagram(
        boxes, arrows.split(", "), 4.2, "SSFE-Net's three stages. A dashed arrow hands on weights."
    )
