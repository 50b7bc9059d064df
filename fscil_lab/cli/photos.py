"""Commands for the user's own photos."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fscil_lab.cli import options as o
from fscil_lab.errors import FscilError

app = Typer()
Head = Annotated[str | None, Option(help="A head's name, or file.py:Class. Default: the model's.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
ModelFile = Annotated[Path, Argument(help="The model file, such as birds.fscil.")]


@app.command()
def learn(
    model: ModelFile,
    folder: Annotated[Path, Argument(help="A subfolder for each class, or one class's photos.")],
    encoder: Annotated[str | None, Option(help="For a new model. Default: dinov2-small.")] = None,
    label: Annotated[str | None, Option(help="Learn all the photos as this one class.")] = None,
    head: Head = None,
    mirror: Annotated[
        bool | None, Option(help="For a new model: average in the mirror image.")
    ] = None,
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
    with Classifier.editing(model, opened, device, backbone, head, mirror) as classifier:
        learnt = classifier.learn(photos, skip_broken=skip_broken)
    print(learnt, classifier, classifier.check(), sep="\n")


@app.command()
def predict(
    model: ModelFile,
    paths: Annotated[list[Path], Argument(help="Photos, or folders of them.")],
    top: Annotated[int, Option(help="How many classes to give for each photo.")] = 3,
    as_json: o.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    error_rate: Annotated[
        float | None, Option(help='Such as 0.02: say "not sure" often enough to keep to it.')
    ] = None,
    sort_into: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each photo into a folder for its class.")
    ] = None,
    head: Head = None,
    backbone: o.OwnBackbone = None,
    device: o.Device = None,
) -> None:
    """Classify photos. Unreadable ones are named, and make the exit status 1."""
    if as_json and as_csv:
        raise FscilError("Choose --json or --csv, not both.")
    with o.quiet_stdout():
        from fscil_lab.classifier import Classifier

        classifier = Classifier.load(model, None, device, backbone, head)
        answers = classifier.predict(paths, top, error_rate)
        if sort_into:
            print(f"Copied {answers.sort_into(sort_into)} photo(s) into {sort_into}.")
    if as_json:
        o.print_json([asdict(answer) for answer in answers])
    elif as_csv:
        sys.stdout.buffer.write(answers.table().spreadsheet())
    else:
        for answer in answers:
            ranked = ", ".join(f"{label} {score:.2f}" for label, score in answer.top)
            doubts = ["not sure"] * (not answer.sure) + ["unlike every class"] * answer.unfamiliar
            print(f"{answer.path}: {ranked} ({'; '.join([f'{answer.probability:.0%}', *doubts])})")
    if answers.unreadable:
        sys.exit("\n".join(f"Not read: {problem}" for problem in sorted(answers.unreadable)))


@app.command()
def score(
    model: ModelFile,
    folder: Annotated[Path, Argument(help="A subfolder for each class.")],
    as_json: o.Json = False,
    gallery: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page that shows the mistakes.")
    ] = None,
    overwrite: Overwrite = False,
    classes: o.Classes = None,
    head: Head = None,
    backbone: o.OwnBackbone = None,
    device: o.Device = None,
) -> None:
    """Measure a model on labelled photos. Those that it has learnt count as if it had not."""
    _refuse_existing(gallery, overwrite)
    with o.quiet_stdout():
        from fscil_lab import storage
        from fscil_lab.classifier import Classifier

        found = Classifier.load(model, None, device, backbone, head).score(folder, classes=classes)
    if gallery:
        storage.write_bytes(gallery, found.page())
    if as_json:
        sys.stderr.writelines(f"{note}\n" for note in found.notes())
        o.print_json(found.to_dict())
    else:
        print(found)


@app.command()
def choose(
    folder: Annotated[Path, Argument(help="A subfolder for each class, of three photos or more.")],
    encoder: Annotated[
        list[str] | None, Option(help="Repeatable. Default: dinov2-small and vit-base.")
    ] = None,
    head: Annotated[list[str] | None, Option(help="Repeatable. Default: lda, ncm, bayes.")] = None,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Save the winner here.")] = None,
    overwrite: Overwrite = False,
    classes: o.Classes = None,
    skip_broken: Annotated[bool, o.SKIP_BROKEN] = False,
    device: o.Device = None,
) -> None:
    """Cross-validate encoders and heads on your photos."""
    _refuse_existing(out, overwrite)
    from fscil_lab.classifier import choosing

    how: dict = {"classes": classes, "skip_broken": skip_broken, "device": device}
    chosen = choosing.choose(folder, encoder or choosing.ENCODERS, head or choosing.HEADS, **how)
    print(chosen)
    if out:
        chosen.model.save(out, overwrite)
        print(f"Saved in {out}: {chosen.model}")


@app.command()
def export(
    model: ModelFile,
    out: Annotated[Path, Argument(metavar="OUT.onnx")],
    overwrite: Overwrite = False,
    head: Head = None,
    backbone: o.OwnBackbone = None,
) -> None:
    """Write a model as one ONNX file, which runs without Python or this package."""
    _refuse_existing(out, overwrite)
    from fscil_lab.classifier import Classifier

    Classifier.load(model, None, "cpu", backbone, head).export(out, overwrite)
    print(f"Wrote {out}.")


def _refuse_existing(path: Path | None, overwrite: bool) -> None:
    """Before the work, and not after it."""
    if path and path.exists() and not overwrite:
        raise FscilError(f"{path} exists. Choose another name, or pass --overwrite.")


@app.command()
def classes(
    model: ModelFile,
    rename: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW")] = None,
    forget: Annotated[str | None, Option(metavar="NAME")] = None,
    head: Annotated[str | None, Option(help="Make this its head: a name or file.py:Class.")] = None,
    backbone: o.OwnBackbone = None,
) -> None:
    """List a model's classes, rename or forget one, or change its head."""
    from fscil_lab.classifier import Classifier

    classifier = Classifier.load(model, backbone=backbone, head=head)
    if rename or forget or head:
        with Classifier.editing(model, classifier.encoder, head=head) as classifier:
            if rename:
                classifier.rename(*rename)
            if forget:
                classifier.forget(forget)
    print(
        classifier, *(f"  {name}: {count}" for name, count in classifier.classes.items()), sep="\n"
    )
    if classifier.classes:
        print(classifier.check())
