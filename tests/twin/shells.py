"""The ways to run a step: bash, `docket exec`, and the real Claude Code."""

import json
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Protocol

from account import Home

# Only stops a test that would hang.
LONGEST_STEP_SECONDS = 300
TIMED_OUT = 124


class Shell(Protocol):
    def run(self, line: str, access: list[str], background: bool) -> tuple[int, str]:
        """The line's status, and both of its outputs. `access` holds options of `docket exec`."""

    def close(self) -> None: ...


class Bash:
    """A new shell for each line: under `docket exec` if there is a run's name, and else a plain one."""

    def __init__(self, home: Home, folder: Path, run_name: str | None) -> None:
        self.home, self.folder, self.run_name = home, folder, run_name

    def run(self, line: str, access: list[str], background: bool) -> tuple[int, str]:
        shell = ["docket", "exec", "--run", self.run_name, *access] if self.run_name else ["bash"]
        with tempfile.TemporaryFile("a+", errors="replace") as output:
            process = self.home.start(*shell, "-c", line, cwd=self.folder, stdout=output, stderr=output)
            if background:
                return 0, ""
            try:
                status = process.wait(LONGEST_STEP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                status = TIMED_OUT
            output.seek(0)
            return status, output.read()

    def close(self) -> None:
        pass


class ClaudeCode:
    """One conversation, whose scripted model makes each line a call of the Bash tool."""

    def __init__(self, home: Home, folder: Path, driver: Path) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = home.start("node", driver / "twin.js", driver / "claude", cwd=folder, **pipes)

    def run(self, line: str, access: list[str], background: bool) -> tuple[int, str]:
        assert self.process.stdin and self.process.stdout
        command = shlex.join(["docket", "exec", *access, "-c", line]) if access else line
        call = {"command": command, "run_in_background": background, "timeout": LONGEST_STEP_SECONDS * 1000}
        print(json.dumps(call), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"Claude Code ended at: {line}")
        result = json.loads(answer)
        text = result["text"].replace("(Bash completed with no output)", "")
        if not result["failed"]:
            return 0, "" if background else text
        status = re.match(r"Exit code (\d+)\n?", text)
        return (int(status[1]), text[status.end() :]) if status else (-1, text)

    def close(self) -> None:
        self.process.communicate(timeout=LONGEST_STEP_SECONDS)
