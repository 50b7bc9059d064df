"""Showing the library's own code beside an equation, so that a lesson holds no copy of it."""

import inspect
import textwrap
from typing import Any

from IPython.display import Markdown


def source(*functions: Any) -> Markdown:
    """Show the code of some `functions` or classes as a highlighted block."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(function)) for function in functions)
    return Markdown(f"```python\n{code}```")
