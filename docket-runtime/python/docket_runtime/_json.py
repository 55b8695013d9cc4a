"""Python values as the JSON that rules and approvers see."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

UNFIT = (TypeError, ValueError, RecursionError)


def _known(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, decimal.Decimal):
        # A rule compares a number. One that a float would round stays text, which rules treat as doubtful.
        return float(value) if decimal.Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        # Pydantic's own dump can leave out or rewrite a field that the function still gets.
        return dict(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def exactly(value: Any, convert: Callable[[Any], Any] = _known) -> str:
    """Raises one of UNFIT for what cannot be shown as it is."""
    return json.dumps(value, default=convert, allow_nan=False, ensure_ascii=False).encode().decode()


def _readable(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        # A field that the model excludes must stay out of a masked result too.
        return value.model_dump()
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else _known(value)


def screenable(result: Any) -> tuple[Any, str]:
    """What to pass on, and its JSON. Without a JSON form that is its text, as rules see no more of it."""
    try:
        return result, exactly(result, _readable)
    except UNFIT:
        text = str(result).encode(errors="replace").decode()
        return text, exactly(text)
