"""What panels must know of the kernel that they run in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython import get_ipython


def _kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)


def unattended() -> bool:
    """Whether a program such as nbconvert runs this cell. Those offer no keyboard input."""
    return not getattr(_kernel(), "_allow_stdin", True)


@contextmanager
def controls_alive() -> Iterator[None]:
    """Keep controls working while a cell awaits.

    A control sends its next change only once the kernel has reported itself idle after the last.
    ipykernel 7.4 handles changes during an `await`, but leaves out that report.
    """
    handlers = getattr(kernel := _kernel(), "shell_handlers", {})
    if (handle := handlers.get("comm_msg")) is None:
        yield
        return

    def handle_and_report(stream: Any, identity: Any, message: Any) -> Any:
        try:
            return handle(stream, identity, message)
        finally:
            kernel._publish_status("idle", "shell", message)

    handlers["comm_msg"] = handle_and_report
    try:
        yield
    finally:
        handlers["comm_msg"] = handle
