"""The one exception for a user's mistake, and the messages that recur."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class FscilError(ValueError):
    """Something that the user can put right. The command line prints it without a traceback."""


def listing(items: Sequence[str], most: int = 40) -> str:
    """`a, b, c`, cut short after `most` items."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def check_choice(what: str, name: str, choices: Iterable[str]) -> None:
    """Refuse a name that is not among `choices`, giving near matches and the valid ones."""
    choices = list(choices)
    if name not in choices:
        near = get_close_matches(str(name).lower(), choices)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise FscilError(f"Unknown {what} {name!r}.{hint} Choose from: {listing(choices, 100)}.")
