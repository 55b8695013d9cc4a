"""What a gated function is told about the call that runs it."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass(frozen=True)
class RunningCall:
    """A call that has passed the checkpoint. Unlike the arguments, none of this comes from the model."""

    id: str
    tool: str
    agent: str
    role: str
    run: str | None
    # It may hold a secret.
    context: dict[str, Any] = dataclasses.field(repr=False)


_current = contextvars.ContextVar[RunningCall]("docket call")


def current_call() -> RunningCall:
    """The call that this thread or task is running. Raises `LookupError` outside a gated function."""
    try:
        return _current.get()
    except LookupError:
        raise LookupError("`current_call` works only inside a gated function") from None


@contextlib.contextmanager
def as_current(call: RunningCall) -> Iterator[None]:
    before = _current.set(call)
    try:
        yield
    finally:
        _current.reset(before)
