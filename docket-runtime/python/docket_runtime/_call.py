"""One call's way through the checkpoint, the same for a function that awaits and one that blocks."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any

from . import _failure, _json
from ._errors import Refused, ToolFailed, Withheld
from ._native import Checkpoint, Pending
from ._running import RunningCall

_log = logging.getLogger("docket")


_LONGEST_PAUSE = 0.05


def wait(pending: Pending) -> None:
    # In steps, since Python handles Ctrl-C only between them.
    while not pending.wait(int(_LONGEST_PAUSE * 1000)):
        pass


async def wait_async(pending: Pending) -> None:
    pause = 0.0005
    while not pending.wait(0):
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def answer_of(pending: Pending, refusal: type[Refused | Withheld]) -> dict[str, Any]:
    text = pending.end()
    if text is None:
        raise refusal("gate_failed", "docket failed internally; please report this")
    answer: dict[str, Any] = json.loads(text)
    if not (answer.get("allowed") or answer.get("ok")):
        raise refusal(answer["kind"], answer["reason"], answer.get("token"), answer.get("rules", ()))
    for warning in answer["warnings"]:
        _log.warning("%s", warning)
    return answer


class Call:
    """Wait on `pending` before each of `clear` and `release`."""

    def __init__(
        self,
        checkpoint: Callable[[], Checkpoint],
        caller: dict[str, Any],
        tool: dict[str, Any],
        arguments: dict[str, Any],
    ) -> None:
        self._caller, self._tool = caller, tool
        self._arguments = arguments
        self._id = ""
        self._outcome: Any = None
        self._failed = False
        self._reported: Any = None
        try:
            self._judged = _json.exactly(arguments)
        except _json.UNFIT as error:
            why = f"the arguments cannot be judged ({error}); list any that is not the model's in `ignore`"
            raise Refused("invalid_call", why) from None
        try:
            self._checkpoint = checkpoint()
            self.pending = self._checkpoint.gate(json.dumps(caller), json.dumps(tool), self._judged)
        except (RuntimeError, OSError) as error:
            raise Refused("gate_failed", str(error)) from None

    def close(self) -> None:
        """A traceback may keep this object, which must not keep the store open."""
        del self._checkpoint

    def clear(self) -> RunningCall:
        self._id = answer_of(self.pending, Refused)["call"]
        try:
            is_same = _json.exactly(self._arguments) == self._judged
        except _json.UNFIT:
            is_same = False
        if not is_same:
            self.give_up("it did not run: its arguments changed while it was judged")
            raise Refused("invalid_call", "the arguments changed while they were judged; call again")
        agent, role, run, context = (self._caller[name] for name in ("agent", "role", "run", "context"))
        return RunningCall(self._id, self._tool["tool"], agent, role, run, json.loads(context or "{}"))

    def withdraw(self) -> None:
        """For a caller that is interrupted while it waits for the decision."""
        decision = json.loads(self.pending.end() or "{}")
        if decision.get("allowed"):
            self._id = decision["call"]
            self.give_up("it did not run: its caller gave up")

    def give_up(self, why: str, *, unknown: bool = False) -> None:
        """With `unknown`, the function may have done its work."""
        self._send(json.dumps({"error": why, "unknown": unknown}))
        wait(self.pending)

    def report_result(self, result: Any) -> None:
        self._outcome, text = _json.screenable(result)
        self._reported = json.loads(text)
        self._send(f'{{"result": {text}}}')

    def report_error(self, error: Exception) -> None:
        outcome = _failure.outcome(error)
        self._outcome, self._failed, self._reported = error, True, outcome["error"]
        self._send(json.dumps(outcome))

    def _send(self, outcome: str) -> None:
        try:
            self.pending = self._checkpoint.report(json.dumps(self._caller), self._id, outcome)
        except (RuntimeError, OSError) as error:
            raise Withheld("gate_failed", str(error)) from None

    def release(self) -> Any:
        """The outcome itself, unless a rule masked some of it."""
        screened = answer_of(self.pending, Withheld)["error" if self._failed else "result"]
        is_whole = screened == self._reported
        if self._failed:
            raise self._outcome if is_whole else ToolFailed(screened)
        return self._outcome if is_whole else screened
