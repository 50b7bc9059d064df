"""The catalogue of figures and tables: how each is made, and which runs lie behind it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from fscil_lab import plots, storage
from fscil_lab.errors import FscilError, check_choice, listing
from fscil_lab.methods import CEC, PASS, SPPR, SSFE, Baseline, Method, MoTiC
from fscil_lab.papers import figures, tables
from fscil_lab.papers.evidence import Evidence
from fscil_lab.papers.figures import LAYERS, PANELS, THREE
from fscil_lab.papers.recipes import ABLATION, LAMBDAS
from fscil_lab.paths import PathLike
from fscil_lab.plots.style import Sheet
from fscil_lab.tables import Table

INDEX = "index.json"


@dataclass(frozen=True)
class Need:
    dataset: str
    method: Method
    base: int | None = None


@dataclass(frozen=True)
class Item:
    title: str
    make: Callable[[Evidence], tuple[Sheet | Table, str]]
    needs: Sequence[Need] = ()


def _accuracy(
    paper: str, number: int, dataset: str, methods: Sequence[Method], base: int | None = None
) -> Item:
    make = partial(tables.accuracy_table, paper=paper, number=number)
    return Item(
        tables.title(paper, number), make, [Need(dataset, method, base) for method in methods]
    )


def _ablation(names: Sequence[str]) -> list[Need]:
    return [Need("cifar100", ABLATION[name]) for name in names]


MOTIC_SETS = ("cifar100", "miniimagenet", "cub200")
PAIR, FOUR = (Baseline(), MoTiC()), (SPPR(), PASS(), CEC(), SSFE())
FROM_IMAGENET = [CEC(pretrained=True), SSFE(pretrained=True)]
SWITCHED = [MoTiC(ssc=a, moti=b, virtual=c) for a, b, c in product((False, True), repeat=3)]
PROJECTED = [
    MoTiC(projector=True, moti=b, virtual=c)
    for b, c in ((False, False), (True, False), (True, True))
]
TEACHERS = [SSFE(teacher="none"), SSFE(teacher_shots=1)]
TEACHERS += [
    SSFE(teacher=f"resnet{depth}", kd=kd) for kd in (False, True) for depth in (34, 50, 101)
]

ITEMS = {
    "motic_fig1": Item(
        "A prior improves a few-shot prototype", lambda _: (plots.prior_figure(), "simulated")
    ),
    "motic_fig2": Item("Architecture", lambda _: (plots.motic_diagram(), "diagram")),
    "motic_fig3": Item(
        "Comparison on three data sets",
        figures.comparison,
        [Need(d, m) for d in MOTIC_SETS for m in PAIR],
    ),
    "motic_fig4": Item(
        "Sensitivity to λ_MoTi",
        figures.lambda_moti,
        [Need(d, MoTiC(lambda_moti=x)) for d in MOTIC_SETS for x in LAMBDAS],
    ),
    "motic_fig5": Item("Class activation maps", figures.activation_maps, _ablation(THREE)),
    "motic_fig6": Item("t-SNE of tiger, leopard, fox and lion", figures.tsne, _ablation(PANELS)),
    "motic_fig7": Item("CKA between layers", figures.cka, _ablation(LAYERS)),
    "motic_table1": _accuracy("motic", 1, "cub200", PAIR),
    "motic_table2": _accuracy("motic", 2, "miniimagenet", PAIR),
    "motic_table3": _accuracy("motic", 3, "cifar100", PAIR),
    "motic_table4": Item(
        "Ablation on CIFAR-100",
        tables.motic_ablation,
        [Need("cifar100", m) for m in SWITCHED + PROJECTED],
    ),
    "ssfe_fig1": Item(
        "Ordinary and ultra-fine-grained classes", figures.look_alikes, [Need("soy", SSFE())]
    ),
    "ssfe_fig2": Item("Architecture", lambda _: (plots.ssfe_diagram(), "diagram")),
    "ssfe_fig3": Item("Sample images", figures.samples),
    "ssfe_table1": _accuracy("ssfe", 1, "soy", FOUR),
    "ssfe_table2": _accuracy("ssfe", 2, "cotton", FOUR),
    "ssfe_table3": _accuracy("ssfe", 3, "plantvillage", FOUR),
    "ssfe_table4": _accuracy("ssfe", 4, "cub200", [SSFE()]),
    "ssfe_table5": _accuracy("ssfe", 5, "miniimagenet", [SSFE()]),
    "ssfe_table6": Item(
        "Ablation of the teacher",
        tables.ssfe_ablation,
        [Need(d, m) for d in ("cub200", "soy", "plantvillage") for m in TEACHERS],
    ),
    "ssfe_table7": _accuracy("ssfe", 7, "soy", FROM_IMAGENET),
    "ssfe_table8": _accuracy("ssfe", 8, "cotton", FROM_IMAGENET),
    "ssfe_table9": _accuracy("ssfe", 9, "plantvillage", FOUR[2:], base=20),
    "ssfe_table10": _accuracy("ssfe", 10, "cotton", FOUR[2:], base=60),
}


def make(name: str, evidence: Evidence | None = None) -> Sheet | Table:
    """One figure or table by its `name`, such as "motic_fig6", from any further `evidence`."""
    check_choice("item", name, ITEMS)
    return ITEMS[name].make(evidence or Evidence())[0]


def export(
    out: PathLike,
    evidence: Evidence | None = None,
    names: Sequence[str] = (),
    overwrite: bool = False,
    captions: bool = True,
) -> Table:
    """Write figures as PNG, PDF and JSON, and tables as CSV and LaTeX; return their list.

    Args:
        out: the folder. Its own earlier output there is renewed.
        evidence: your runs, if they are to join the recordings.
        names: such as "motic_fig6". By default all.
        overwrite: also replace files that were edited or are not its own, which are else refused.
        captions: draw each figure's caption in its picture. A .txt file has it in any case.
    """
    for name in names:
        check_choice("item", name, ITEMS)
    out, evidence, rows = Path(out), evidence or Evidence(), []
    files: dict[str, bytes] = {}
    for name in names or ITEMS:
        made, status = ITEMS[name].make(evidence)
        own = Sheet.files(made, captions) if isinstance(made, Sheet) else made.files()
        files |= {f"{name}.{suffix}": content for suffix, content in own.items()}
        rows.append({"item": name, "shows": ITEMS[name].title, "evidence": status})

    written = (
        storage.read_json(out / INDEX, "figures")
        if (out / INDEX).exists()
        else {"files": {}, "items": []}
    )
    present = {n: storage.digest((out / n).read_bytes()) for n in files if (out / n).exists()}
    # A file is ours if it is as we last wrote it, or as an interrupted export was about to.
    ours = {n: {written["files"].get(n), written.get("pending", {}).get(n)} for n in present}
    foreign = [name for name, digest in present.items() if digest not in ours[name]]
    if foreign and not overwrite:
        raise FscilError(
            f"{out} holds files that you changed or made: {listing(foreign, 5)}. Choose another "
            "folder, or ask to overwrite them."
        )
    fresh = {name: storage.digest(content) for name, content in files.items()}
    pending = {"files": written["files"] | present, "pending": written.get("pending", {}) | fresh}
    storage.write_json(out / INDEX, "figures", written | pending)
    for name, content in files.items():
        storage.write_bytes(out / name, content)
    still = {name: digest for name, digest in pending["pending"].items() if name not in fresh}
    items = {row["item"]: row for row in (*written["items"], *rows)}
    storage.write_json(
        out / INDEX,
        "figures",
        {"items": list(items.values()), "files": written["files"] | fresh, "pending": still},
    )
    return Table(rows).captioned(
        f"Written to {out}.", *(f"Left out: {problem}" for problem in evidence.problems)
    )
