"""Every figure and table of both papers: ours beside the published, and the runs behind them."""

from fscil_lab.papers.evidence import Evidence
from fscil_lab.papers.items import ITEMS, export, make
from fscil_lab.papers.reproduce import plan, reproduce

__all__ = ["ITEMS", "Evidence", "export", "make", "plan", "reproduce"]
