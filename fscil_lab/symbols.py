"""The papers' symbols, such as λ_MoTi, set with their subscripts. All other text stays as it is."""

import re
from collections.abc import Callable

SETTINGS = {"lambda_moti": "λ_MoTi", "lambda_ssc": "λ_ssc", "alpha": "α", "beta": "β", "gamma": "γ"}
SYMBOL = re.compile(r"(?<![\w\\])([λL])_(MoTi|ssc|ssl|ce|KL)\b")


def setting_name(key: str) -> str:
    return SETTINGS.get(key, key.replace("_", " "))


def typeset(text: str, escape: Callable[[str], str], symbol: Callable[[str, str], str]) -> str:
    """`symbol(letter, subscript)` for each symbol, and `escape` for the text between them."""
    pieces = SYMBOL.split(text)
    symbols = map(symbol, pieces[1::3], pieces[2::3])
    rest = zip(symbols, map(escape, pieces[3::3]), strict=True)
    return escape(pieces[0]) + "".join(made + after for made, after in rest)


def in_tex(letter: str, subscript: str) -> str:
    letter = r"\lambda" if letter == "λ" else letter
    return rf"${letter}_{{\mathrm{{{subscript}}}}}$"
