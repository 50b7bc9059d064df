"""Making the recordings that ship in `data/`."""

from dataclasses import replace
from pathlib import Path

from fscil_lab.analysis import layer_cka, sweep
from fscil_lab.data import registry
from fscil_lab.encoders import History
from fscil_lab.errors import FscilError, check_choice
from fscil_lab.evaluation.leaks import check_no_leak
from fscil_lab.features.recordings import record
from fscil_lab.methods import SSFE, Method, MoTiC
from fscil_lab.paths import PathLike
from fscil_lab.runs.evaluate import encoder_of, open_model
from fscil_lab.runs.run import Run
from fscil_lab.runs.train import train

ABLATION = {
    "ce": MoTiC(ssc=False, moti=False, virtual=False),
    "ce_ssc": MoTiC(moti=False, virtual=False),
    "ce_ssc_moti": MoTiC(virtual=False),
    "ce_ssc_virtual": MoTiC(moti=False),
    "motic": MoTiC(),
}
RECIPES: dict[str, tuple[Method, str]] = {
    **{f"cifar100/{name}": (method, "paper") for name, method in ABLATION.items()},
    **{f"leaves/{name}": (method, "quick") for name, method in ABLATION.items()},
    "leaves/ssfe": (SSFE(), "quick"),
    "leaves/ssfe_no_teacher": (SSFE(teacher="none"), "quick"),
}
CKA = "cifar100/cka"
LAMBDAS = (0, 0.5, 1, 1.5, 2.5, 4)
# The `quick` preset, enlarged as far as two cores allow; and the number of seeds.
SWEEPS = {
    "cifar100/lambda_moti": (MoTiC(train_images=0, epochs=4), 1),
    "leaves/lambda_moti": (MoTiC(), 3),
}


def make_recording(
    name: str,
    out: Path,
    data: PathLike | None = None,
    source: PathLike | None = None,
    credit: str | None = None,
    hardware: str | None = None,
) -> None:
    """Train the named recipe, or take its encoder from a run or a file, and record it."""
    check_choice("recording", name, [*RECIPES, *SWEEPS, CKA])
    benchmark = registry.benchmark(registry.NAMED + name.split("/")[0], data=data)
    command = f"fscil-lab record {name} --out data"
    if name == CKA:
        models = [f"cifar100/{model}" for model in ABLATION]
        return layer_cka(models, benchmark).save(out / f"{name}.json", command)
    if name in SWEEPS:
        swept, seeds = SWEEPS[name]
        made = sweep(benchmark, swept, {"lambda_moti": LAMBDAS}, "quick", seeds, validate=False)
        about = {key: made.runs[0].about[key] for key in ("settings", "hardware")}
        return made.save(out / f"{name}.json", **about, command=command)
    method, preset = RECIPES[name]
    model = train(benchmark, method, preset) if source is None else open_model(source)
    encoder = encoder_of(model)
    check_no_leak(encoder.history, benchmark)
    if isinstance(model, Run):
        about = model.about | {"credit": "fscil_lab", "command": command}
    elif credit and hardware:
        method = method.resolve(preset, benchmark.name)
        about = {
            "method": method.name,
            "preset": preset,
            "settings": method.model_dump(mode="json"),
            "hardware": hardware,
            "credit": credit,
            "curves": {"epoch": []},
            "command": f'{command} --encoder data/{name}.safetensors --credit "{credit}" '
            f'--hardware "{hardware}"',
        }
        encoder.history = replace(
            History(method.label, dataset=benchmark.name),
            scale=f"{preset} recipe, {method.epochs} epochs, trained by {credit}",
            classes=benchmark.classes[: benchmark.protocol.base],
        )
    else:
        raise FscilError("A bare encoder file needs --credit (who trained it) and --hardware.")
    record(out / name, encoder, benchmark, about, extras=name == "cifar100/motic")
