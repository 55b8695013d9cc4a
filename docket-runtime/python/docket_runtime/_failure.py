"""An exception as the outcome that the log should have."""

import json
import re
from typing import Any

# Libraries share no base class for these, but their names agree: httpx.ReadTimeout, subprocess.TimeoutExpired.
_TIMED_OUT = re.compile("Timeout|TimedOut|DeadlineExceeded", re.IGNORECASE)
_BROKEN_OFF = re.compile(
    "Cancell?ed|BrokenPipe|Connection(Reset|Aborted|Closed)|Disconnected|IncompleteRead|ProtocolError|ReadError"
)
# A fault in the function's own code may come after its work, as when an answer cannot be parsed.
_OWN_FAULTS = (TypeError, AttributeError, NameError, KeyError, IndexError, json.JSONDecodeError)


def _leaves_it_open(error: BaseException) -> bool:
    """The function says so itself, or a server has failed while it had the request."""
    holders = (error, getattr(error, "response", None))
    statuses = [getattr(one, name, None) for one in holders for name in ("status", "status_code", "http_status")]
    return getattr(error, "unknown", False) is True or any(isinstance(n, int) and n >= 500 for n in statuses)


def _chain(error: BaseException) -> list[BaseException]:
    """The exception, with the causes and members that its traceback would show."""
    found = [error]
    for one in found:
        cause = one.__cause__ if one.__suppress_context__ else one.__context__
        members = getattr(one, "exceptions", ())
        for other in [cause, *(members if isinstance(members, tuple) else ())]:
            if isinstance(other, BaseException) and all(other is not known for known in found):
                found.append(other)
    return found


def outcome(error: BaseException) -> dict[str, Any]:
    """A function that timed out or lost its connection may have done its work, so that is no known failure."""
    chain = _chain(error)
    lines = [
        line for one in chain for line in [f"{type(one).__name__}: {one}", *getattr(one, "__notes__", ())]
    ]
    # `raise … from None` hides a cause from the traceback, but does not make the outcome known.
    chain += [hidden for one in chain if one.__context__ for hidden in _chain(one.__context__)]
    classes = " ".join(kind.__name__ for one in chain for kind in type(one).__mro__)
    return {
        "error": "\n".join(lines).encode(errors="replace").decode(),
        "timed_out": bool(_TIMED_OUT.search(classes)),
        "unknown": bool(_BROKEN_OFF.search(classes)) or isinstance(error, _OWN_FAULTS) or any(map(_leaves_it_open, chain)),
    }
