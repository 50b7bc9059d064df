"""Whether a benchmark's classes can be new to a network that was pretrained on ImageNet."""

from functools import cache

from fscil_lab.errors import listing
from fscil_lab.evaluation.result import Result
from fscil_lab.images.walk import folded
from fscil_lab.runs.evaluate import result_of
from fscil_lab.runs.models import Source
from fscil_lab.tables import Table

IMAGENETS = ("ImageNet-1k", "ImageNet-21k")


@cache
def _label_names(imagenet: str) -> set[str]:
    """Every name that WordNet gives to one of its classes, such as both "orca" and "sea wolf"."""
    from timm.data import ImageNetInfo

    labels = ImageNetInfo(imagenet).label_descriptions()
    return {folded(name.strip()) for names in labels for name in names.split(",")}


def imagenet_overlap(result: Result | Source) -> Table:
    """How many of a result's base and new classes have their very name among ImageNet's labels.

    It goes by words alone. So it misses a class that ImageNet has under another name or only as
    its species, and it counts a word that means something else there.
    """
    result = result_of(result)
    names = [folded(name).replace("_", " ") for name in result.classes]
    sides = {"base": names[: result.protocol.base], "new": names[result.protocol.base :]}
    rows = [
        {"classes": side, "all": len(own)}
        | {f"named in {each}": sum(n in _label_names(each) for n in own) for each in IMAGENETS}
        for side, own in sides.items()
    ]
    absent = [name for name in sides["new"] if name not in _label_names(IMAGENETS[-1])]
    return Table(rows).captioned(
        f"Counted here: the class names of {result.setup.data} against timm's lists of labels.",
        f"New classes that {IMAGENETS[-1]} does not name: {listing(absent, 20) or 'none'}.",
    )
