"""Frozen settings that check their values."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fscil_lab.errors import FscilError, check_choice

Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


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
                f"{issue['loc'][0]}={issue['input']!r}: {issue['msg']}"
                if issue["loc"]
                else issue["msg"].removeprefix("Value error, ")
                for issue in error.errors()
            ]
            raise FscilError(f"{type(self).__name__}: {'; '.join(problems)}") from None

    def given(self) -> dict[str, Any]:
        """The settings that were passed in, as opposed to left at their defaults."""
        return self.model_dump(exclude_unset=True)

    def replace(self, **settings: Any) -> Self:
        """A checked copy with some settings changed."""
        return type(self)(**self.given() | settings)

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return list(self.given().items())
