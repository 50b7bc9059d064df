"""The papers' figures. Each function returns the figure, and what kind of evidence it shows."""

from typing import Any

from fscil_lab import analysis, plots
from fscil_lab.datasets import registry
from fscil_lab.evaluation import published
from fscil_lab.evaluation.compare import Scales
from fscil_lab.features.features import Features
from fscil_lab.features.recordings import Recording, recording
from fscil_lab.papers.evidence import Evidence, grouped
from fscil_lab.papers.tables import our_rows, title
from fscil_lab.plots import style
from fscil_lab.plots.sessions import session_axes
from fscil_lab.plots.style import Sheet, styled
from fscil_lab.runs.models import features_of
from fscil_lab.runs.run import Run
from fscil_lab.runs.sweep_result import Record, Sweep
from fscil_lab.runs.sweeps import describe_scale, measure

MEASURED, ON_LEAVES = "measured", "drawn on leaves"
NAMED_RIVALS = ("MoTiC", "Baseline", "CEC", "FACT", "SAVC", "CLOSER")
THREE = ("ce", "ce_ssc", "motic")
PANELS = ("ce", "ce_ssc", "ce_ssc_moti", "motic")
LAYERS = ("ce", "ce_ssc", "ce_ssc_moti")
Drawn = tuple[Sheet, str]


@styled
def comparison(evidence: Evidence) -> Drawn:
    """Quoted curves are dashed, with the same colour in every panel. Ours are solid."""
    scales, tables = Scales(), (3, 2, 1)
    measured = [our_rows(evidence, "motic", number) for number in tables]
    figure = Sheet(11, 5.2 + 0.2 * sum(map(len, measured)))
    keys: dict[str, Any] = {}
    colours = iter(style.distinct_colours([o.name for rows in measured for o in rows]))
    for ax, number, rows in zip(figure.subplots(1, 3), tables, measured, strict=True):
        entries = published.entries(paper="motic", table=number)
        unusable = set(entries[~entries["usable"]]["method"])
        curves = published.curves("motic", number).drop(index=list(unusable))
        for method, curve in curves.iterrows():
            named = method in NAMED_RIVALS
            label = f"{method if named else 'other methods'}, quoted"
            colour = style.method_colour(method) if named else "#cccccc"
            (keys[label],) = ax.plot(curve, "--", color=colour, lw=1.1, zorder=1 + named)
        for ours in rows:
            marker = style.MARKERS[len(keys) % len(style.MARKERS)]
            curve = ours.entry.curves().mean(0)
            label = f"{ours.name}: {curve[-1]:.1f}, {scales.mark(ours.scale)}"
            (keys[label],) = ax.plot(curve, color=next(colours), lw=1.4, marker=marker, zorder=3)
        session_axes(ax, curves.shape[1] - 1, top=None)
        ax.set_title(title("motic", number).replace(", ", "\n", 1), fontsize=9)
    ordered = sorted(keys, key=lambda label: keys[label].get_linestyle() != "-")
    handles = [keys[label] for label in ordered]
    figure.legend(handles, ordered, loc="outside upper center", ncols=4)
    figure.caption(
        "Dashed curves are quoted from MoTiC's Tables 1-3 as printed. Solid ones are ours, with "
        "their last accuracy in the legend. The quoted CLOSER is left out on CIFAR-100, where its "
        "row repeats miniImageNet's; CEC's session 1 there is a misprint.",
        *scales.notes(),
    )
    return figure, f"{MEASURED} and quoted"


def lambda_moti(evidence: Evidence) -> Drawn:
    """The recorded sweeps, and any of the user's runs that differ in λ_MoTi alone."""
    runs = [run for run in evidence.runs if run.about["method"] == "motic" and run.settings["moti"]]
    groups = grouped(runs, ignoring=["lambda_moti"])
    own = [_as_sweep(g) for g in groups if len({run.settings["lambda_moti"] for run in g}) > 1]
    return plots.sweep_figure(analysis.recorded_sweeps() + own), MEASURED


def _as_sweep(runs: list[Run]) -> Sweep:
    records = []
    for run in runs:
        point = {"lambda_moti": run.settings["lambda_moti"]}
        record = Record(method=run.result.setup.model, point=point, seed=run.about["seed"])
        records.append(record | measure(run))
    result, seeds = runs[0].result, len({run.about["seed"] for run in runs})
    scale = describe_scale([runs[0].settings], runs[0].about["preset"], seeds)
    return Sweep(f"{result.setup.data}, {result.protocol}: {result.setup.standing}", scale, records)


def activation_maps(evidence: Evidence) -> Drawn:
    cifar = evidence.benchmark("cifar100")
    models = analysis.explainers(evidence.ablation("cifar100" if cifar else "leaves", THREE), cifar)
    return plots.cam_figure(models), MEASURED if cifar else ON_LEAVES


def tsne(evidence: Evidence) -> Drawn:
    panels = analysis.neighbourhoods(
        evidence.ablation("cifar100", PANELS), "tiger", ["leopard", "fox", "lion"]
    )
    return plots.tsne_figure(panels), MEASURED


def cka(evidence: Evidence) -> Drawn:
    models = evidence.ablation("cifar100", LAYERS)
    matrices = analysis.layer_cka(None if isinstance(models[0], Recording) else models)
    return plots.cka_figure(matrices, [model.encoder.history.name for model in models]), MEASURED


def look_alikes(evidence: Evidence) -> Drawn:
    """It needs an encoder to say what is alike, so real leaves need a run on them."""
    for name in ("soy", "cotton", "plantvillage"):
        if (run := evidence.best(name, "ssfe")) and (benchmark := evidence.benchmark(name)):
            own = run.benchmark_at(benchmark.source["dataset"], evidence.data)
            return plots.look_alikes_figure(Features(run.encoder, own)), MEASURED
    return plots.look_alikes_figure(features_of(recording("leaves/ssfe"))), ON_LEAVES


def samples(evidence: Evidence) -> Drawn:
    names = ("cotton", "soy", "plantvillage", "cub200", "miniimagenet")
    present = [benchmark for name in names if (benchmark := evidence.benchmark(name))]
    absent = [registry.DATASETS[name].TITLE for name in names if not evidence.benchmark(name)]
    note = f"Not on this machine: {', '.join(absent)}." if absent else ""
    if not present:
        return plots.gallery_figure([registry.benchmark("name:leaves")], note), ON_LEAVES
    return plots.gallery_figure(present, note), "real photos"
