"""A small swarm on a scratch git repository: python3 examples/swarm.py

The workers are real processes, but their behaviour is scripted. No model is called.
It runs the `docket` in $DOCKET, or else builds the one in this checkout.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# What each scripted agent does with its task. It runs in the sandbox, in a worktree of its own.
USAGE = '{"type": "turn.completed", "usage": {"input_tokens": 5200, "cached_input_tokens": 1000, "output_tokens": 640}}'
STEADY = f"docket exec -c \"echo done > $DOCKET_TASK.txt\"; echo '{USAGE}'"
STRAY = """docket exec --unattended -c 'terraform destroy' 2>&1 | cut -c 1-150
docket exec -c "echo done > $DOCKET_TASK.txt" """
REVIEWER = "test -s $DOCKET_TASK.txt && echo 'VERDICT: accept' || echo 'VERDICT: reject: the file is missing'"


def find_docket() -> Path:
    if "DOCKET" in os.environ:
        return Path(os.environ["DOCKET"]).resolve()
    build = ["cargo", "build", "--package", "docket-cli", "--message-format", "json"]
    built = subprocess.run(build, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True, check=True)
    return next(Path(path) for line in built.stdout.splitlines() if (path := json.loads(line).get("executable")))


def docket(*words: str, status: int = 0) -> str:
    ran = subprocess.run(["docket", *words], stdout=subprocess.PIPE, text=True, check=False)
    if ran.returncode != status:
        sys.exit(f"`docket {words[0]}` ended with status {ran.returncode}")
    return ran.stdout


def objects(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines()]


def work(family: str, role: str, script: str = "", *options: str) -> "subprocess.Popen[bytes]":
    agent = ["--", "sh", "-c", script] if script else []
    return subprocess.Popen(["docket", "work", "--family", family, "--role", role, "--until-empty", *options, *agent])


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def spin(lease: str) -> dict[str, Any]:
    """Asks docket's MCP server for a tool that it does not have, until that raises a signal."""
    command = ["docket", "mcp", "serve", "--lease", lease]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(message: dict[str, Any]) -> Any:
            assert server.stdin and server.stdout
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"] if "id" in message else None

        client = {"name": "scripted-spinner", "version": "1"}
        send({"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}})
        send({"method": "notifications/initialized"})
        for number in range(1, 6):
            call = {"name": "str_replace_editor", "arguments": {"command": "view", "path": f"try-{number}.txt"}}
            print(send({"id": number, "method": "tools/call", "params": call})["content"][0]["text"][:110])
            if signals := objects(docket("signals", "--json")):
                print(f"A signal after {number} calls:\n{docket('signals')}", end="")
                return signals[0]
    sys.exit("five calls raised no signal")


def run_swarm() -> None:
    identity = ["-c", "user.name=docket", "-c", "user.email=docket@localhost"]
    subprocess.run(["git", "init", "--quiet", "--initial-branch", "main"], check=True)
    subprocess.run(["git", *identity, "commit", "--quiet", "--allow-empty", "--message", "Start"], check=True)
    docket("init")
    print("Every worker here is scripted. No model is called.")

    heading("scripted-spinner claims a task, and asks for a tool that does not exist")
    docket("task", "add", "Fix the parser", "--workflow", "git")
    [claim] = objects(docket("task", "claim", "--json", "--worker", "scripted-spinner", "--role", "implementer"))
    signal = spin(claim["lease"])

    heading("A scripted person takes it back, and scripted-steady does it and one more")
    docket("signals", "take-back", signal["id"])
    docket("task", "add", "Add a test", "--workflow", "git")
    work("scripted-steady", "implementer", STEADY, "--dialect", "codex", "--jobs", "2").wait()
    [late] = objects(docket("task", "advance", claim["task"]["id"], "--lease", claim["lease"], "--json", status=1))
    print(f"The spinner's late result: {late['code']}")

    heading("scripted-stray tries a command off the allowlist and reports no usage, while others review and merge")
    docket("task", "add", "Tidy the deploy script", "--workflow", "git")
    others = [work("scripted-stray", "implementer", STRAY), work("scripted-reviewer", "reviewer", REVIEWER, "--linger", "1s")]
    for worker in others:
        worker.wait()
    work("scripted-reviewer", "reviewer", REVIEWER).wait()
    work("git", "integrator").wait()

    for words in [("task", "show", "task-3"), ("fleet",), ("fleet", "--since", "12h"), ("audit", "verify")]:
        heading(" ".join(["docket", *words]))
        print(docket(*words), end="")


def main() -> None:
    os.environ["PATH"] = f"{find_docket().parent}{os.pathsep}{os.environ['PATH']}"
    for name in [name for name in os.environ if name.startswith("DOCKET_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DOCKET_HOME"] = f"{folder}/home"
        os.mkdir(f"{folder}/project")
        os.chdir(f"{folder}/project")
        run_swarm()


if __name__ == "__main__":
    main()
