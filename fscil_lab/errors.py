"""The one exception for a user's mistake, and the messages that recur."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class FscilError(ValueError):
    """Raised for a mistake that you can put right, such as an unknown name or a broken file.

    It is a ValueError. The command line prints its message without a traceback.
    """


def listing(items: Sequence[str], most: int = 40) -> str:
    """`a, b, c`, cut short after `most` items."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def check_choice(what: str, name: str, choices: Iterable[str], also: str = "") -> None:
    """Refuse a name that is not among `choices`, giving near matches and what `also` would do."""
    choices = list(choices)
    if name not in choices:
        near = get_close_matches(str(name).lower(), choices)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        valid = listing(choices, 100) + (f"; or give {also}" if also else "")
        raise FscilError(f"Unknown {what} {name!r}.{hint} Choose from: {valid}.")
