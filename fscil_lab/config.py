"""Frozen settings that check their values and describe themselves."""

import inspect
import textwrap
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fscil_lab.errors import FscilError, check_choice

# The upper limits lie far above any recipe. They turn a slip of the finger into a message.
Count = Annotated[int, Field(ge=0, le=100_000)]
Size = Annotated[int, Field(ge=1, le=10_000)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Pixels = Annotated[int, Field(ge=8, le=2048)]


def _split_commas(value: Any) -> Any:
    return [part for part in value.split(",") if part] if isinstance(value, str) else value


FromCommas = BeforeValidator(_split_commas)
"""Lets `--set milestones=60,90` give a tuple."""


def readable(stored: Any) -> Any:
    """A network or a head is stored as a dictionary, and shown by its label."""
    return stored["label"] if isinstance(stored, dict) and "label" in stored else stored


SETTINGS_HEADING = "Settings, with their defaults:"


class Config(BaseModel):
    """Base of every method's and head's settings. Text, as `--set` gives it, is converted."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def __init__(self, **settings: Any) -> None:
        for key in settings:
            check_choice(f"{type(self).__name__} setting", key, sorted(type(self).model_fields))
        try:
            super().__init__(**settings)
        except ValidationError as error:
            problems = [
                (f"{issue['loc'][0]}={issue['input']!r}: " if issue["loc"] else "")
                + issue["msg"].removeprefix("Value error, ")
                for issue in error.errors()
            ]
            raise FscilError(f"{type(self).__name__}: {'; '.join(problems)}") from None

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """End the docstring with the settings, the class's own first, for Shift-Tab and `help`."""
        owners = [owner for owner in cls.__mro__ if issubclass(owner, Config)]
        declared = (name for owner in owners for name in inspect.get_annotations(owner))
        lines = []
        for name in dict.fromkeys(name for name in declared if name in cls.model_fields):
            field = cls.model_fields[name]
            inherited = (owner.model_fields.get(name) for owner in owners)
            field.description = next((f.description for f in inherited if f and f.description), "")
            default = "" if field.is_required() else f"={field.default!r}"
            line = f"{name}{default}: {' '.join(field.description.split())}"
            lines.append(textwrap.fill(line, 96, initial_indent=" " * 4, subsequent_indent=" " * 8))
        if lines:
            summary = inspect.cleandoc(cls.__doc__ or "")
            cls.__doc__ = "\n".join([summary, "", SETTINGS_HEADING, *lines])

    def given(self) -> dict[str, Any]:
        """The settings that were passed in, as opposed to left at their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def readable(self) -> dict[str, Any]:
        """Every setting as plain data, with the name alone for a network or a head."""
        return {k: readable(v) for k, v in self.model_dump(mode="json", fallback=repr).items()}

    def replace(self, **settings: Any) -> Self:
        """A checked copy with some settings changed."""
        changed = type(self)(**self.given() | settings)
        for name, value in (self.__pydantic_private__ or {}).items():
            setattr(changed, name, value)
        return changed

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return list(self.given().items())
