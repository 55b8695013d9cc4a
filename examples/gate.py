"""Gates a function through `docket serve`, with only the standard library.

export DOCKET_TOKEN=$(docket token create support --scope agent)
python3 examples/gate.py
"""

import functools
import json
import os
import sys
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any

SERVER = os.environ.get("DOCKET_SERVER", "http://127.0.0.1:7331").rstrip("/")
# A proxy would see the token.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Refused(Exception):
    """docket said no. The message is meant for the model."""


def post(path: str, body: dict[str, Any]) -> Any:
    request = urllib.request.Request(SERVER + path, json.dumps(body).encode())
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['DOCKET_TOKEN']}")
    try:
        with OPENER.open(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        reply = json.load(error)
        raise Refused(reply.get("message") or reply["error"]) from None


def gated(function: Callable[..., str]) -> Callable[..., str]:
    """The function runs only once docket allows it. Any failure to ask raises."""

    @functools.wraps(function)
    def wrapper(**arguments: Any) -> str:
        call = {"tool": function.__name__, "arguments": arguments, "accept_changes": True}
        cleared = post("/calls", call)
        outcome = f"/calls/{cleared['call']}/outcome"
        try:
            result = function(**arguments | cleared["changes"])
        except Exception as error:
            post(outcome, {"error": str(error)})
            raise
        screened: str = post(outcome, {"result": result})["result"]
        if cleared["changes"]:
            return f"{screened}\nThe approver changed: {json.dumps(cleared['changes'])}"
        return screened

    return wrapper


@gated
def refund(*, order: str, amount: int) -> str:
    return f"Refunded {amount} on order {order}."


if __name__ == "__main__":
    try:
        print(refund(order="A-1042", amount=500))
    except Refused as refusal:
        sys.exit(str(refusal))
