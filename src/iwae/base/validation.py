"""Checked settings, with errors that name the key and what is allowed."""

import difflib
import numbers
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from iwae.base.errors import IwaeError


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_switch)]
Real = Annotated[float, BeforeValidator(_not_a_switch)]
Count = Annotated[Whole, Field(ge=1, le=2**31 - 1)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, lt=1)]


class Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


CheckedT = TypeVar("CheckedT", bound=Checked)


def check(kind: type[CheckedT], values: Any) -> CheckedT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise IwaeError("\n".join(_describe(kind, problem) for problem in error.errors())) from None


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise IwaeError(f"{name} is {value!r}: it should be a whole number, {least} or more.")
    return int(value)


def check_choice(name: str, value: Any, allowed: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise IwaeError(f"{name} is {value!r}: it should be one of {', '.join(allowed)}.{_hint(value, allowed)}")


def _hint(word: Any, allowed: Sequence[str]) -> str:
    close = difflib.get_close_matches(str(word), allowed, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def _describe(kind: type[BaseModel], problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        allowed = _keys_at(kind, problem["loc"][:-1])
        return f"{key} is not a parameter.{_hint(problem['loc'][-1], allowed)} Allowed here: {', '.join(allowed)}."
    if isinstance(own := problem.get("ctx", {}).get("error"), IwaeError):
        return str(own)
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "model_type":
        reason = f"should be a mapping with the keys {', '.join(_keys_at(kind, problem['loc']))}"
    return f"{key} is {problem['input']!r}: it {reason}." if key else reason


def _keys_at(kind: type[BaseModel], location: Sequence[Any]) -> list[str]:
    for part in location:
        annotation: Any = kind.model_fields[part].annotation
        options = (annotation, *typing.get_args(annotation))
        kind = next(option for option in options if isinstance(option, type) and issubclass(option, BaseModel))
    return list(kind.model_fields)
