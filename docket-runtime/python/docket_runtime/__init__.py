"""One checkpoint between an AI agent and its tools: policies, approval by a person, and a signed log."""

from ._docket import Docket
from ._errors import DocketError, Refused, ToolFailed, Withheld
from ._running import RunningCall, current_call

__all__ = ["Docket", "DocketError", "Refused", "RunningCall", "ToolFailed", "Withheld", "current_call"]
