"""A Jupyter server extension, which the install switches on. It mends two things for our panels."""

from typing import Any

WIDGET = "application/vnd.jupyter.widget-view+json"
MARK = "fscil_lab_panel"
"""In the metadata of a panel's output."""
LARGEST_UPLOAD = 2**30  # bytes in one message; at Tornado's 10 MiB, three photos close the socket


def keep_pictures(model: dict[str, Any], **_: Any) -> None:
    """Save a panel as its picture. Its live view would be an error once the kernel has gone."""
    notebook = model.get("content") if model.get("type") == "notebook" else None
    for cell in (notebook or {}).get("cells", ()):
        for output in cell.get("outputs", ()):
            if output.get("metadata", {}).pop(MARK, False):
                output["data"].pop(WIDGET, None)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(keep_pictures)
    server.web_app.settings.setdefault("websocket_max_message_size", LARGEST_UPLOAD)
