"""Classifiers on features, one short file each."""

from typing import Any

from fscil_lab.heads.bayes import Bayes
from fscil_lab.heads.fecam import FeCAM
from fscil_lab.heads.head import Head
from fscil_lab.heads.lda import LDA
from fscil_lab.heads.ncm import NCM
from fscil_lab.heads.ranpac import RanPAC
from fscil_lab.heads.teen import TEEN
from fscil_lab.plugins import find

HEADS: dict[str, type[Head]] = {head.name: head for head in (NCM, LDA, Bayes, TEEN, FeCAM, RanPAC)}
OWN = "own"
"""In place of a head's name: however the method itself classifies."""

HeadLike = Head | type[Head] | str


def as_head(head: HeadLike) -> Head:
    """A head from its name, from `file.py:Class`, from its class, or as it is."""
    return find("head", head, HEADS, Head)


def head_setting(given: Any) -> Head | str:
    """A name stays a name. A dictionary is a built-in head as a run stores it."""
    if isinstance(given, dict) and not given.get("own"):
        return as_head(given["name"]).replace(**given["settings"])
    return given if isinstance(given, str) and given in (OWN, *HEADS) else as_head(given)


def stored_head(head: Head | str) -> str | dict[str, Any]:
    if isinstance(head, str):
        return head
    settings = head.model_dump(mode="json", exclude_unset=True, fallback=repr)
    own = HEADS.get(head.name) is not type(head)
    return {"label": head.label, "name": head.name, "settings": settings, "own": own}


def head_named(stored: Any) -> Head:
    """The built-in head that a run's or a recording's settings name."""
    return as_head(head_setting(stored))
