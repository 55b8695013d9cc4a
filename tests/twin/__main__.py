"""The twin test: the same real work with docket and without. See docs/testing.md."""

import argparse
import difflib
import http.server
import json
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import toolchains
import trees
from account import Home, hand_over, stage
from projects import PROJECTS
from shells import Bash, ClaudeCode, Shell
from sides import GatedSide, Side
from work import Project, Result, Step

HOSTS = Path(__file__).resolve().parents[1] / "hosts"
MOST_PATHS_SHOWN = 8


class Options(argparse.Namespace):
    docket: Path
    only: list[str] | None
    claude_code: bool
    keep: bool


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="python3 tests/twin", description=__doc__)
    add = parser.add_argument
    add("docket", type=Path, help="the binary to test")
    add("--only", action="append", choices=[project.name for project in PROJECTS], help="do this project")
    add(
        "--claude-code",
        action="store_true",
        help="work through the Claude Code that tests/hosts/run installs",
    )
    add("--keep", action="store_true", help="keep both homes, to look at")
    return parser.parse_args(namespace=Options())


class Database(http.server.BaseHTTPRequestHandler):
    """Stands for a server that the user runs on the machine's own loopback."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"3 rows\n")

    def log_message(self, format: str, *args: object) -> None:
        pass


def show_difference(plain: list[str], gated: list[str]) -> None:
    """Marks what only the plain side has with a minus, and what only docket's has with a plus."""
    lines = difflib.unified_diff(plain, gated, lineterm="", n=1)
    for line in list(lines)[2:20]:
        print(f"      {line}")


@dataclass
class Twins:
    options: Options
    folder: Path
    plain: Home
    gated: Home
    database_port: int
    steps: int = 0
    requests: int = 0
    failures: int = 0

    def set_up(self, home: Home, project: Project) -> Path:
        repository = home.path / "work" / project.name / "repo"
        home.run("mkdir", "-p", repository)
        script = f"DOWNLOADS={shlex.quote(str(self.folder / 'downloads'))}\n{project.setup}"
        home.run("bash", "-euc", script, cwd=repository)
        return repository / project.start

    def shell(self, home: Home, start: Path, run_name: str | None) -> Shell:
        if self.options.claude_code:
            return ClaudeCode(home, start, self.folder / "driver")
        return Bash(home, start, run_name)

    def work_on(self, project: Project) -> None:
        print(f"\n{project.name}\n  {'verdict':9}status asked     seconds  step")
        with ThreadPoolExecutor(2) as threads:
            starts = list(threads.map(self.set_up, [self.plain, self.gated], [project] * 2))
            plain = Side(self.plain, self.shell(self.plain, starts[0], None), self.database_port)
            gated = GatedSide(self.gated, self.shell(self.gated, starts[1], project.name), self.database_port)
            for step in project.steps:
                expected = threads.submit(plain.run, step, [])
                result = gated.follow(step, expected)
                self.report(step, expected.result(), result)
        plain.shell.close()
        gated.shell.close()
        for run in self.gated.run("docket", "runs", "1", "--json").splitlines():
            self.gated.run("docket", "runs", "end", json.loads(run)["run"])
        self.compare_trees(project)

    def verdict(self, step: Step, plain: Result, gated: Result) -> str:
        """In capitals if it fails the test."""
        if plain.status != step.status or step.shows not in "\n".join(plain.output):
            return "BROKEN"
        if gated.requests and not step.crosses:
            return "ASKED"
        if not gated.matches(plain, step):
            return "DIFFERS"
        if gated.hints:
            return "hinted" if step.crosses else "HINTED"
        return "equal"

    def report(self, step: Step, plain: Result, gated: Result) -> None:
        verdict = self.verdict(step, plain, gated)
        self.steps += 1
        self.requests += gated.requests
        self.failures += verdict.isupper()
        figures = f"{plain.status:3}{gated.status:3}{gated.requests or '':6} {plain.seconds:5.1f} {gated.seconds:5.1f}"
        print(f"  {verdict:9}{figures}  {step.line[:100]}", flush=True)
        for note in dict.fromkeys(gated.notes):
            print(f"      docket: {note}")
        if verdict == "BROKEN":
            print(*(f"      {line}" for line in plain.output[-30:]), sep="\n")
        elif verdict == "DIFFERS":
            show_difference(plain.output, gated.output)

    def compare_trees(self, project: Project) -> None:
        inner = Path("work", project.name)
        plain, gated = (trees.describe(home, home.path / inner) for home in [self.plain, self.gated])
        differing = trees.differences(plain, gated)
        self.failures += bool(differing)
        print(f"  {'DIFFERS' if differing else 'equal':35}the final trees, of {len(plain)} entries")
        for name in differing[:MOST_PATHS_SHOWN]:
            print(f"    {name}")
            show_difference(plain.get(name, "").splitlines(), gated.get(name, "").splitlines())
        if len(differing) > MOST_PATHS_SHOWN:
            print(f"    and {len(differing) - MOST_PATHS_SHOWN} more")


def main() -> int:
    options = parse_options()
    database = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Database)
    threading.Thread(target=database.serve_forever, daemon=True).start()
    with stage(options.keep) as folder:
        downloads = folder / "downloads"
        toolchains.download(downloads)
        if options.claude_code:
            for name in ["package.json", "twin.js", "model.js", "node_modules/.bin/claude"]:
                toolchains.link(HOSTS / name, folder / "driver" / Path(name).name)
        hand_over(folder)
        # The names are equally long, so that tools wrap their output alike.
        plain, gated = (
            toolchains.furnish(folder / name, downloads, options.docket) for name in ["plain", "gated"]
        )
        gated.run("docket", "init")
        if options.claude_code:
            gated.run("docket", "hook", "install", "claude-code", "--ask", "docket")
        twins = Twins(options, folder, plain, gated, database.server_port)
        for project in PROJECTS:
            if options.only is None or project.name in options.only:
                twins.work_on(project)
    print(f"\n{twins.steps} steps, {twins.requests} requests, {twins.failures} failures")
    return 1 if twins.failures else 0


sys.exit(main())
