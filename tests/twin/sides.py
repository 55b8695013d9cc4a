"""Does a step on one side. On docket's, it also plays the person who approves and the agent who asks."""

import json
import re
import shlex
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from account import Home
from shells import Shell
from work import Result, Step

NOTE = "docket: "
# What `docket exec` prints while it waits for a person.
WAITING = re.compile(r"docket: waiting for approval:.*?docket deny apr-[^\n]*\n", re.DOTALL)
HINT = re.compile(r"`docket exec (--[^`]*)`")
OPTION = re.compile(r"--(?:network|sockets)\b|--(?:read|write|port|listen|host|env) (?:'[^']*'|\S+)")
PLACEHOLDER = re.compile(r" [A-Z]+$")
MOST_RETRIES = 3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Side:
    def __init__(self, home: Home, shell: Shell, database_port: int) -> None:
        self.home, self.shell = home, shell
        self.ports = {"@PORT@": str(free_port()), "@DATABASE@": str(database_port)}

    def run(self, step: Step, access: list[str]) -> Result:
        line, start = step.line, time.monotonic()
        for name, port in self.ports.items():
            line = line.replace(name, port)
        status, text = self.shell.run(line, shlex.split(" ".join(access)), step.background)
        result = Result(status, [], [], seconds=time.monotonic() - start)
        for printed in filter(None, map(str.strip, WAITING.sub("", text).splitlines())):
            # A note may follow output that did not end its line.
            own, _, note = printed.partition(NOTE)
            if own:
                result.output.append(
                    own.replace(str(self.home.path), "~").replace(self.ports["@PORT@"], "PORT")
                )
            if note:
                result.notes.append(note)
        return result


class GatedSide(Side):
    def follow(self, step: Step, plain: Future[Result]) -> Result:
        """Runs the step, and while it ends differently, again with what docket's notes say to ask for."""
        result = self.run_approving(step, [])
        for _ in range(MOST_RETRIES):
            hints = [hint for hint in hints_in(result.notes) if hint not in result.hints]
            if result.matches(plain.result(), step) or not hints:
                break
            before = result
            result = self.run_approving(step, before.hints + hints)
            result.hints = before.hints + hints
            result.notes = before.notes + result.notes
            result.requests += before.requests
            result.seconds += before.seconds
        return result

    def run_approving(self, step: Step, access: list[str]) -> Result:
        requests = 0
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(self.run, step, access)
            while wait([running], timeout=0.4).not_done:
                requests += self.approve()
        result = running.result()
        if step.background:
            # Nobody waits for this command, so its request may come after its result.
            time.sleep(1)
            requests += self.approve()
        result.requests = requests
        return result

    def approve(self) -> int:
        pending = self.home.run("docket", "approvals", "--json").splitlines()
        for request in pending:
            self.home.run("docket", "approve", json.loads(request)["token"])
        return len(pending)


def hints_in(notes: list[str]) -> list[str]:
    """The options that the notes give, such as `--read .env`. `--read PATH` names nothing, and is no hint."""
    options = (option for note in notes for hint in HINT.findall(note) for option in OPTION.findall(hint))
    return list(dict.fromkeys(option for option in options if not PLACEHOLDER.search(option)))
