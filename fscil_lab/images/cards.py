"""Rows of small pictures, as HTML: a browser lays them out far faster than matplotlib does."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

from PIL import Image

SIDE = 96
FLOW = "display:flex; flex-wrap:wrap; gap:4px 12px; line-height:1.3; font-size:12px"


def jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "jpeg", quality=88)
    return buffer.getvalue()


def data_uri(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def card(pictures: Sequence[bytes], caption: str, side: int = 40) -> str:
    """Some JPEGs over one caption, which may have several lines."""
    look = f'style="width:{side}px; height:{side}px; margin-right:1px; object-fit:cover"'
    tags = "".join(f'<img alt="" src="{data_uri(picture)}" {look}>' for picture in pictures)
    words = escape(caption).replace("\n", "<br>")
    width = max(110, (side + 1) * len(pictures))
    return f'<div style="max-width:{width}px; overflow-wrap:anywhere">{tags}<br>{words}</div>'


def shelf(title: str, cards: Iterable[str]) -> str:
    from fscil_lab.tables import plain_html

    return plain_html(f'<b>{escape(title)}</b><div style="{FLOW}">{"".join(cards)}</div>')
