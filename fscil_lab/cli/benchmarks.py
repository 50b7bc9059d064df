"""Commands that train and evaluate on a benchmark."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from fscil_lab.cli import options as o

app = Typer()


@app.command()
@o.with_split_options
def train(
    split: dict[str, Any],
    dataset: o.Dataset,
    method: o.MethodName,
    out: Annotated[Path | None, Option(help="The run's folder. Default: in the cache.")] = None,
    preset: o.Preset = "quick",
    seed: int = 0,
    settings: o.Settings = None,
    device: o.Device = None,
    precision: o.Precision = None,
    force: o.Force = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only print each setting, and where it came from.")
    ] = False,
    tensorboard: o.TensorBoard = None,
    data: o.Data = None,
) -> None:
    """Train a method, and go through the sessions. An interrupted run resumes."""
    from fscil_lab.datasets.registry import benchmark, dataset_name
    from fscil_lab.devices import pick_device
    from fscil_lab.methods import as_method
    from fscil_lab.runs.train import train

    chosen = as_method(method).replace(**o.parse_settings(settings))
    explained = chosen.explain(preset, dataset_name(dataset) or "folder")
    if dry_run:
        return print(explained)
    pick_device(device)  # like the settings, checked before any download
    how: dict = {"precision": precision, "force": force, "progress": o.progress(tensorboard)}
    opened = benchmark(dataset, data=data, **split)
    print(opened.describe_classes(), file=sys.stderr)
    try:
        run = train(opened, chosen, preset, seed, out=out, device=device, **how)
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to resume.", file=sys.stderr)
        sys.exit(130)
    print(
        f"{run.result}\nTrained in {run.seconds:.0f} s on {run.about['hardware']}. "
        f"Saved in {run.folder}."
    )


@app.command()
@o.with_split_options
@o.with_stated_options
def evaluate(
    split: dict[str, Any],
    stated: dict[str, Any],
    dataset: o.Dataset,
    encoder: Annotated[
        str,
        Option(
            help="A recording (cifar100/motic), a run folder, a pretrained model's name, a "
            "file of weights, or an .npz file of features."
        ),
    ],
    head: Annotated[str | None, Option(help="A head's name, or file.py:Class.")] = None,
    settings: o.Settings = None,
    draws: Annotated[int, Option(help="Redraw the shots this often, for an interval.")] = 0,
    mirror: Annotated[bool, Option("--mirror", help="Average in the mirrored image.")] = False,
    as_json: o.Json = False,
    device: o.Device = None,
    data: o.Data = None,
) -> None:
    """Score an encoder in every session. --set changes the head's settings."""
    with o.quiet_stdout():
        from fscil_lab.heads import as_head
        from fscil_lab.runs.evaluate import evaluate_on, head_of
        from fscil_lab.runs.models import mirrors, open_model

        changes = o.parse_settings(settings)
        chosen = as_head(head).replace(**changes) if head else None
        model = open_model(encoder, **stated)
        if changes and not head:
            chosen, mirror = head_of(model).replace(**changes), mirror or mirrors(model)
        how = {"head": chosen, "draws": draws, "mirror": mirror, "device": device}
        result = evaluate_on(model, dataset, data, split, **how)
    if as_json:
        o.print_json(result.to_dict())
    else:
        print(result)


@app.command()
@o.with_split_options
def sweep(
    split: dict[str, Any],
    dataset: o.Dataset,
    methods: Annotated[list[str], Option("--method", help="A name or file.py:Class. Repeatable.")],
    out: o.Out,
    preset: o.Preset = "quick",
    grid: Annotated[list[str] | None, Option(metavar="KEY=V1,V2", help="Repeatable.")] = None,
    seeds: Annotated[int, Option(help="Runs at each point.")] = 1,
    settings: o.Settings = None,
    validate: Annotated[
        bool, Option(help="Also train on the validation protocol, to rank.")
    ] = True,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
    device: o.Device = None,
    precision: o.Precision = None,
    force: o.Force = False,
    tensorboard: o.TensorBoard = None,
    data: o.Data = None,
) -> None:
    """Train over a grid of settings and seeds. Finished runs are never repeated."""
    with o.quiet_stdout():
        from fscil_lab.datasets.registry import benchmark
        from fscil_lab.methods import as_method
        from fscil_lab.runs.sweeps import split_keys, sweep

        chosen = [as_method(method).replace(**o.parse_settings(settings)) for method in methods]
        values = {key: text.split(",") for key, text in o.parse_settings(grid, "--grid").items()}
        for method in chosen:  # a misspelt key should not wait for a download
            keys = values.keys() - split_keys(method, values)
            method.replace(**{key: values[key][0] for key in keys}).resolve(preset, dataset)
        opened = benchmark(dataset, data=data, **split)
        print(opened.describe_classes())
        how: dict = {"validate": validate, "scheduler": scheduler, "force": force}
        how |= {"precision": precision, "progress": o.progress(tensorboard)}
        made = sweep(opened, chosen, values, preset, seeds, out=out, device=device, **how)
    if as_json:
        o.print_json(made.records)
    else:
        print(made)
    if made.failures:
        sys.exit(f"Error: {len(made.failures)} of {len(made.records)} runs failed.")


@app.command("split")
@o.with_split_options
def show_split(
    split: dict[str, Any],
    dataset: o.Dataset,
    out: Annotated[Path | None, Option(help="Write session_N.txt lists to this folder.")] = None,
    data: o.Data = None,
) -> None:
    """Check a data set's images, and show or export its split."""
    from fscil_lab.datasets.registry import benchmark

    opened = benchmark(dataset, data=data, **split)
    print(opened.summary())
    if out:
        opened.export(out)
