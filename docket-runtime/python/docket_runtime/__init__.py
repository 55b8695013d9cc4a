"""One checkpoint between an AI agent and its tools: policies, approval by a person, and a signed log."""

from ._docket import Docket
from ._errors import DocketError, Refused, ToolFailed, Withheld

__all__ = ["Docket", "DocketError", "Refused", "ToolFailed", "Withheld"]
