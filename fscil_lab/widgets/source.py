"""Showing the library's own code beside an equation, so that a lesson holds no copy of it."""

import inspect
import textwrap
from typing import Any

from IPython.display import Markdown


def source(*functions: Any) -> Markdown:
    code = "\n\n".join(textwrap.dedent(inspect.getsource(function)) for function in functions)
    return Markdown(f"```python\n{code}```")
