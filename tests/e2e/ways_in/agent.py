"""A worker's agent. It makes the calls in plan.json, and leaves each reply in replies.json."""

import json
import os
from http.client import HTTPConnection
from pathlib import Path
from typing import Any


def post(path: str, body: object) -> str:
    endpoint = HTTPConnection(os.environ["DOCKET_DOOR"].removeprefix("http://"))
    headers = {"authorization": f"Bearer {os.environ['DOCKET_LEASE']}", "content-type": "application/json"}
    endpoint.request("POST", path, json.dumps(body), headers)
    return endpoint.getresponse().read().decode()


def call(request: dict[str, Any], result: str) -> str:
    if request["tool"]["builtin"]:
        output = json.loads(post("/tools/run", request))["output"]
        refusal = output.get("Err", {}).get("refused")
        return f"REFUSED [{refusal['kind']}]" if refusal else json.dumps(output)
    decision = json.loads(post("/calls", request))
    if not decision["allowed"]:
        return str(decision["message"])
    return post(f"/calls/{decision['call']}/outcome", {"result": result})


plan = json.loads(Path("plan.json").read_text())
Path("replies.json").write_text(json.dumps([call(**step) for step in plan]))
