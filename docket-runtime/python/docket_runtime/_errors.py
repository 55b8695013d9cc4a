"""Why a gated function gave no result. Each message is fit for the model."""

from collections.abc import Sequence


class DocketError(Exception):
    """The base of docket's exceptions."""


class _Refusal(DocketError):
    def __init__(self, kind: str, reason: str, token: str | None = None, rules: Sequence[str] = ()) -> None:
        super().__init__(kind, reason, token, rules)
        self.kind = kind
        self.reason = reason
        self.token = token
        self.rules = list(rules)

    def __str__(self) -> str:
        return f"REFUSED [{self.kind}]: {self.reason}"


class Refused(_Refusal):
    """The function did not run, or the text did not pass. `kind` is a stable name, and `token` names the request if there was one."""


class Withheld(_Refusal):
    """The function ran, but its result did not pass the rules, or could not be checked."""

    def __str__(self) -> str:
        return f"{super().__str__()}. The tool did run; only its result is withheld"


class ToolFailed(DocketError):
    """The function raised an exception whose message held a secret. This is that message, masked."""
