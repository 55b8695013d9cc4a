"""The table of calls that every way in must agree on. `tests/e2e/ways_in` runs it through the others."""

import itertools
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from docket_runtime import Docket, Refused, Withheld

CASES = Path(__file__).parents[3] / "tests/cases"
KEY = "sk-example0example0example0"
FIELDS = ["tool", "arguments", "kind", "access", "verdict", "rules"]


def cli(*arguments: str) -> list[Any]:
    ran = subprocess.run(
        [os.environ["DOCKET_TEST_BINARY"], "--json", *arguments], capture_output=True, check=True
    )
    return [json.loads(line) for line in ran.stdout.splitlines()]


def gated(docket: Docket, row: dict[str, Any]) -> Callable[..., str]:
    """The row's tool, declared as an app would declare it."""
    result: str = row.get("result", "")

    def bash(command: str) -> str:
        return result

    def read(path: str) -> str:
        return result

    def write(path: str, content: str) -> str:
        return result

    def upload(file: str) -> str:
        return result

    def other(**arguments: Any) -> str:
        return result

    match row["tool"]:
        case "bash":
            return docket.gate(shell_line="command")(bash)
        case "read":
            return docket.gate(read_only=True, paths={"path": "read"})(read)
        case "write":
            return docket.gate(paths={"path": "write"})(write)
        case name if "reads_path" in row:
            return docket.gate(name=name, paths={row["reads_path"]: "read"})(upload)
        case name:
            return docket.gate(name=name)(other)


def reply_to(docket: Docket, row: dict[str, Any]) -> str:
    """What the model would read. A request that the row does not expect is denied."""
    with ThreadPoolExecutor() as threads:
        call = threads.submit(gated(docket, row), **row["arguments"])
        while not call.done():
            for request in cli("approvals"):
                cli("approve" if row.get("answer") == "grant" else "deny", request["token"])
            time.sleep(0.02)
    try:
        return call.result()
    except (Refused, Withheld) as refusal:
        return str(refusal)


def summary(entries: list[Any]) -> dict[str, Any]:
    [decision] = [entry["detail"] for entry in entries if entry["action"] in ("call.allowed", "call.refused")]
    return {field: decision.get(field) for field in FIELDS} | {"entries": [one["action"] for one in entries]}


def test_the_table_gets_its_verdicts_and_entries(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    home, workspace = tmp_path / "home", tmp_path / "ws"
    monkeypatch.setenv("DOCKET_HOME", str(home))
    monkeypatch.delenv("DOCKET_DATABASE_URL", raising=False)
    (home / "policies").mkdir(parents=True)
    shutil.copy(CASES / "ways_in.policies.json", home / "policies")
    workspace.mkdir()
    # A Python function opens a relative path from the current folder, so docket judges it from there.
    monkeypatch.chdir(workspace)
    (workspace / ".env").write_text("COLOUR=blue\n")
    (workspace / "link").symlink_to(".env")
    assert cli("approvals") == []

    # What this way lacks by its nature: a function has no JSON Schema, and runs outside docket's sandbox.
    table = [json.loads(line) for line in (CASES / "ways_in.jsonl").read_text().splitlines()]
    rows = [row | {"log": row["log"] | {"access": None}} for row in table if "schema" not in row]
    assert len(rows) == 20

    docket = Docket(workspace=workspace)
    replies = [reply_to(docket, row) for row in rows]
    entries = cli("audit", "export")
    about_calls = [entry for entry in entries if "call" in entry["detail"]]
    calls = [list(group) for _, group in itertools.groupby(about_calls, lambda one: one["detail"]["call"])]
    for row, reply, logged in zip(rows, replies, calls, strict=True):
        expected = {"tool": row["tool"], "arguments": row["arguments"], "kind": None} | row["log"]
        assert summary(logged) == expected, row["name"]
        assert row["model_reads"] in reply, row["name"]
    assert KEY not in json.dumps([entries, replies])
    assert cli("audit", "verify")[0]["ok"]
