"""Commands for the user's own photos."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fscil_lab.cli import options as o
from fscil_lab.errors import FscilError

app = Typer()
ModelFile = Annotated[Path, Argument(help="The model file, such as birds.fscil.")]


@app.command()
def learn(
    model: ModelFile,
    folder: Annotated[Path, Argument(help="A subfolder for each class, or one class's photos.")],
    encoder: Annotated[str | None, Option(help="For a new model. Default: dinov2-small.")] = None,
    label: Annotated[str | None, Option(help="Learn all the photos as this one class.")] = None,
    classes: o.Classes = None,
    skip_broken: Annotated[bool, o.SKIP_BROKEN] = False,
    backbone: o.OwnBackbone = None,
    device: o.Device = None,
) -> None:
    """Teach a model new classes or more photos. The model is made if it does not exist."""
    from fscil_lab.classifier import Classifier
    from fscil_lab.classifier.photos import gather_classes
    from fscil_lab.runs.models import open_model

    photos = gather_classes(folder, label, classes)  # a wrong folder should not wait for an encoder
    opened = open_model(encoder, backbone=backbone) if encoder and backbone else encoder
    with Classifier.editing(model, opened, device, backbone) as classifier:
        learnt = classifier.learn(photos, skip_broken=skip_broken)
    print(learnt, classifier, classifier.check(), sep="\n")


@app.command()
def predict(
    model: ModelFile,
    paths: Annotated[list[Path], Argument(help="Photos, or folders of them.")],
    top: Annotated[int, Option(help="How many classes to give for each photo.")] = 3,
    as_json: o.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    backbone: o.OwnBackbone = None,
    device: o.Device = None,
) -> None:
    """Classify photos. Unreadable ones are named, and make the exit status 1."""
    if as_json and as_csv:
        raise FscilError("Choose --json or --csv, not both.")
    with o.quiet_stdout():
        from fscil_lab.classifier import Classifier

        answers = Classifier.load(model, device=device, backbone=backbone).predict(paths, top)
    if as_json:
        o.print_json([asdict(answer) for answer in answers])
    elif as_csv:
        sys.stdout.buffer.write(answers.table().spreadsheet())
    else:
        for answer in answers:
            ranked = ", ".join(f"{label} {score:.2f}" for label, score in answer.top)
            print(f"{answer.path}: {ranked}" + " (unlike every class)" * answer.unfamiliar)
    if answers.unreadable:
        sys.exit("\n".join(f"Not read: {problem}" for problem in sorted(answers.unreadable)))


@app.command()
def classes(
    model: ModelFile,
    rename: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW")] = None,
    forget: Annotated[str | None, Option(metavar="NAME")] = None,
    backbone: o.OwnBackbone = None,
) -> None:
    """List a model's classes, or rename or forget one."""
    from fscil_lab.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone)
    if rename or forget:
        with Classifier.editing(model, classifier.encoder) as classifier:
            if rename:
                classifier.rename(*rename)
            if forget:
                classifier.forget(forget)
    print(
        classifier, *(f"  {name}: {count}" for name, count in classifier.classes.items()), sep="\n"
    )
    if classifier.classes:
        print(classifier.check())
