"""Classifiers on features, one short file each."""

from fscil_lab.heads.bayes import Bayes
from fscil_lab.heads.fecam import FeCAM
from fscil_lab.heads.head import Head
from fscil_lab.heads.ncm import NCM
from fscil_lab.heads.ranpac import RanPAC
from fscil_lab.heads.teen import TEEN
from fscil_lab.plugins import find

HEADS: dict[str, type[Head]] = {head.name: head for head in (NCM, Bayes, TEEN, FeCAM, RanPAC)}


def as_head(head: Head | type[Head] | str) -> Head:
    """A head from its name, from `file.py:Class`, from its class, or as it is."""
    return find("head", head, HEADS, Head)
