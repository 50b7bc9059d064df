"""The numbers that the two papers print. They are quoted, never ours."""

from functools import cache

import pandas as pd

from fscil_lab.datasets.protocol import Protocol
from fscil_lab.paths import bundled

PAPERS = {"motic": "MoTiC", "ssfe": "SSFE-Net"}
OUR_NAMES = {
    "mini_imagenet": "miniimagenet",
    "plant_village": "plantvillage",
    "cotton_cultivar": "cotton",
    "soy_cultivar_local": "soy",
}


@cache
def _entries() -> pd.DataFrame:
    frame = pd.read_csv(bundled("data", "published.csv")).fillna({"variant": "", "note": ""})
    return frame.replace({"dataset": OUR_NAMES})


def entries(**where: object) -> pd.DataFrame:
    """One row a printed number, with errata under `note`: `entries(paper="motic", table=3)`."""
    frame = _entries()
    for column, value in where.items():
        frame = frame[frame[column] == value]
    return frame.copy()


def split_name(protocol: Protocol) -> str:
    return f"{protocol.base}+{protocol.sessions}x{protocol.ways}way{protocol.shots}shot"


def curves(paper: str, table: int) -> pd.DataFrame:
    """Accuracy by method (rows, in the printed order) and session (columns)."""
    rows = entries(paper=paper, table=table, metric="acc").astype({"session": int})
    return rows.pivot_table("value", "method", "session", sort=False).sort_index(axis=1)


def source(paper: str, table: int) -> str:
    return f"quoted: {PAPERS[paper]} Table {table}"
