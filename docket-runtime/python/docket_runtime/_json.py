"""Python values as the JSON that rules and approvers see."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
import uuid
from collections.abc import Mapping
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


def exactly(value: Any) -> str:
    """Raises one of UNFIT for what cannot be shown as it is."""
    return json.dumps(value, default=_known, allow_nan=False, ensure_ascii=False).encode().decode()


def screenable(value: Any) -> Any:
    """The value, or its text if it has no JSON form. Rules could not see what else it holds."""
    try:
        exactly(value)
    except UNFIT:
        return str(value).encode(errors="replace").decode()
    return value
