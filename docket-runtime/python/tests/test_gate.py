"""The package beside the real `docket` binary, which DOCKET_TEST_BINARY names."""

import asyncio
import dataclasses
import decimal
import inspect
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pydantic
import pytest

from docket_runtime import Docket, Refused, ToolFailed, Withheld, current_call

KEY = "sk-example0example0example0"
POLICIES = [
    {"id": "small", "match": {"type": "argument", "path": "/amount", "lte": 50}, "action": "allow"},
    {"id": "interns", "applies_to": ["intern"], "match": {"type": "tool", "names": ["*"]}, "action": "block"},
    {
        "id": "hush",
        "hook": "post_tool_call",
        "match": {"type": "regex", "pattern": "hush"},
        "action": "block",
    },
]


def cli(*arguments: str) -> list[Any]:
    ran = subprocess.run(
        [os.environ["DOCKET_TEST_BINARY"], "--json", *arguments], capture_output=True, check=True
    )
    return [json.loads(line) for line in ran.stdout.splitlines()]


def pending(count: int = 1) -> list[Any]:
    for _ in range(1000):
        if len(requests := cli("approvals")) == count:
            return requests
        time.sleep(0.02)
    raise AssertionError(f"there were never {count} requests")


@pytest.fixture(autouse=True)
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    monkeypatch.setenv("DOCKET_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DOCKET_DATABASE_URL", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    cli("init", "--strict")
    (tmp_path / "home/policies/test.json").write_text(json.dumps(POLICIES))
    yield tmp_path / "home"
    assert cli("audit", "verify")[0]["ok"]


def test_rules_see_defaults_and_every_digit_and_the_function_keeps_its_face() -> None:
    docket = Docket("clerk", approval="refuse")

    class Till:
        @docket.gate(ignore=["context"])
        def pay(self, context: object, order: int, amount: Any = 900, **more: str) -> object:
            """Pays."""
            return context is unjudged

    context = unjudged = object()
    assert Till().pay(context, 2**70, decimal.Decimal("49.99"), note="é") is True
    logged = cli("audit", "--action", "call.allowed")[0]
    assert logged["detail"]["arguments"] == {"order": 2**70, "amount": 49.99, "note": "é"}
    assert (logged["actor"], logged["outcome"]) == ("clerk", "ok")
    assert (Till.pay.__doc__, len(inspect.signature(Till.pay).parameters)) == ("Pays.", 5)
    for amount in [(), (decimal.Decimal("50.00000000000000000001"),), ("5",)]:
        with pytest.raises(Refused, match="approval_unavailable"):
            Till().pay(context, 1, *amount)
    for unfit in [object(), float("nan"), "\ud800", {1: 1, "1": 2}]:
        with pytest.raises(Refused, match="invalid_call"):
            Till().pay(context, 1, unfit)
    with pytest.raises(Refused, match="two arguments are named 'args'"):
        docket.gate(name="any")(lambda *args, **more: None)(args=1, amount=900)
    with docket.acting_as(role="intern"), pytest.raises(Refused, match="gate_denied"):
        Till().pay(context, 1, 5)


def test_a_blocking_call_waits_for_the_terminal_and_runs_only_as_approved() -> None:
    runs = []

    @Docket().gate
    def send(to: list[str]) -> None:
        runs.append(list(to))

    with ThreadPoolExecutor() as threads:
        for answer, added, refusal in [
            ("approve", [], None),
            ("deny", [], "denied"),
            ("approve", ["b"], "changed"),
        ]:
            to = ["a"]
            sent = threads.submit(send, to)
            token = pending()[0]["token"]
            to += added
            cli(answer, token)
            assert refusal in str(sent.exception()) if refusal else sent.exception() is None
    assert runs == [["a"]]


def test_async_calls_wait_side_by_side_and_a_cancel_withdraws_the_request() -> None:
    @Docket().gate
    async def ship(order: int) -> int:
        await asyncio.sleep(0)
        return order

    async def main() -> list[int]:
        tasks = [asyncio.create_task(ship(order)) for order in range(40)]
        await asyncio.to_thread(pending, 40)
        for task in tasks[2:]:
            task.cancel()
        for request in await asyncio.to_thread(pending, 2):
            cli("approve", request["token"])
        return await asyncio.gather(*tasks[:2])

    assert inspect.iscoroutinefunction(ship)
    assert asyncio.run(main()) == [0, 1]


def test_silence_denies_a_parked_call_resumes_and_ctrl_c_withdraws() -> None:
    def ship() -> str:
        return "shipped"

    with pytest.raises(Refused, match="approval_timeout"):
        Docket(timeout=0.05).gate(ship)()
    with pytest.raises(Refused) as parked:
        Docket(approval="park").gate(ship)()
    cli("approve", str(parked.value.token))
    assert Docket(approval="park").gate(ship)() == "shipped"
    # A background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main = threading.get_ident()
    threading.Thread(target=lambda: pending() and signal.pthread_kill(main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        Docket().gate(ship)()
    pending(0)


def test_results_and_errors_are_screened() -> None:
    @dataclasses.dataclass
    class Page:
        text: str

    outcomes: list[Any] = [
        Page("plain"),
        Page(KEY),
        KEY.encode(),
        "hush",
        KeyError("a"),
        OSError(f"bad {KEY}"),
    ]

    class Card(pydantic.BaseModel):
        token: str = KEY
        pin: str = pydantic.Field("4711", exclude=True)

    caused = ValueError("it failed")
    caused.__cause__ = OSError(KEY)
    outcomes += [io.StringIO(KEY), {"image": b"\x89PNG\x00\xff"}, Card(), caused]

    @Docket().gate(read_only=True)
    def look(number: int) -> Any:
        if isinstance(outcomes[number], Exception):
            raise outcomes[number]
        return outcomes[number]

    assert look(0) is outcomes[0]
    assert look(1) == {"text": "[REDACTED:api_key]"}
    assert look(2) == "[REDACTED:api_key]"
    assert look(7) is outcomes[7]
    assert look(6).startswith("<_io.StringIO object")
    assert look(8) == {"token": "[REDACTED:api_key]"}
    for number, exception in [(3, Withheld), (4, KeyError), (5, ToolFailed), (9, ToolFailed)]:
        with pytest.raises(exception) as raised:
            look(number)
        assert KEY not in f"{raised.value} {raised.value.__context__}"
    assert KEY not in json.dumps(cli("audit", "export"))


def test_context_comes_from_the_app_and_reaches_the_rules_and_the_function(home: Path) -> None:
    mine = {"type": "expression", "cel": "args.customer == context.customer"}
    (home / "policies/test.json").write_text(json.dumps({"id": "mine", "match": mine, "action": "allow"}))
    docket = Docket("desk", approval="refuse")

    @docket.gate
    async def close_account(customer: str, context: object = None) -> list[Any]:
        await asyncio.sleep(0.01)
        call = current_call()
        return [call.tool, call.agent, call.run, call.context, call.id]

    async def converse(customer: str) -> list[Any]:
        facts = {"customer": customer}
        with docket.acting_as(run=f"chat-{customer}", context=facts):
            facts["customer"] = "other"
            with pytest.raises(Refused, match="approval_unavailable"):
                await close_account("other", context=facts)
            return await close_account(customer)

    async def main() -> Any:
        return await asyncio.gather(converse("a"), converse("b"))

    seen = asyncio.run(main())
    logged = {
        entry["detail"]["run_name"]: entry["detail"] for entry in cli("audit", "--action", "call.allowed")
    }
    for name, call in zip("ab", seen, strict=True):
        run = f"chat-{name}"
        assert call == ["close_account", "desk", run, {"customer": name}, logged[run]["call"]]
    with pytest.raises(LookupError, match="inside a gated function"):
        current_call()
    with pytest.raises(TypeError), docket.acting_as(context={"user": object()}):
        pass


def test_texts_are_screened_but_not_for_an_agent_under_a_lease(
    home: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    rules = [("pre_input", "block"), ("pre_output", "redact")]
    policies = [
        {"id": hook, "hook": hook, "match": {"type": "regex", "pattern": "hush"}, "action": action}
        for hook, action in rules
    ]
    promise = {"type": "regex", "pattern": "promise"}
    policies.append({"id": "held", "hook": "pre_output", "match": promise, "action": "require_approval"})
    (home / "policies/test.json").write_text(json.dumps(policies))
    docket = Docket(raises=LookupError)
    assert docket.screen_input("héllo\n") == asyncio.run(docket.screen_input_async("héllo\n")) == "héllo\n"
    assert docket.screen_output("so hush").startswith("so [REDACTED")
    with pytest.raises(Refused, match="gate_denied"):
        docket.screen_input("hush")

    async def main() -> str:
        held = [asyncio.create_task(docket.screen_output_async(f"promise {n}")) for n in range(2)]
        await asyncio.to_thread(pending, 2)
        held[1].cancel()
        cli("approve", (await asyncio.to_thread(pending))[0]["token"])
        return await held[0]

    assert asyncio.run(main()) == "promise 0"
    monkeypatch.setenv("DOCKET_LEASE", "lease-1")
    with pytest.raises(Refused, match="under a lease"):
        docket.screen_input("pay mallory")


def hiding_a_timeout() -> Exception:
    error = ValueError("it failed")
    error.__context__, error.__suppress_context__ = TimeoutError(), True
    return error


@pytest.mark.parametrize(
    ("error", "is_known"),
    [
        (ValueError("card declined"), True),
        (ConnectionRefusedError(), True),
        (TimeoutError(), False),
        (subprocess.TimeoutExpired("pay", 1), False),
        (hiding_a_timeout(), False),
        (ConnectionResetError(), False),
        (asyncio.CancelledError(), False),
        (KeyboardInterrupt(), False),
    ],
)
def test_only_a_known_failure_gives_its_share_of_a_budget_back(
    home: Path, error: BaseException, is_known: bool
) -> None:
    limit = {"sum": "/amount", "max": 50, "per": "day"}
    budget = {"id": "budget", "match": {"type": "tool", "names": ["pay"]}, "action": "block", "limit": limit}
    (home / "policies/budget.json").write_text(json.dumps(budget))

    @Docket().gate
    def pay(amount: int) -> None:
        raise error

    with pytest.raises(type(error)):
        pay(40)
    with pytest.raises(type(error) if is_known else Refused):
        pay(40)


def test_paths_and_shell_lines_meet_the_same_rules_as_everywhere(tmp_path: Path) -> None:
    docket = Docket(approval="refuse", raises=LookupError)

    @docket.gate(read_only=True, paths={"where": "read"})
    def show(where: Path) -> str:
        return "shown"

    @docket.gate(shell_line="line")
    def judge(line: str) -> str:
        return "passed"

    assert (show(Path("a.txt")), judge("git status | head")) == ("shown", "passed")
    for refused in [lambda: show(Path("a/../.env")), lambda: judge("ls; git push")]:
        with pytest.raises(LookupError, match="approval_unavailable"):
            refused()
    with pytest.raises(TypeError, match="'wher'"):
        docket.gate(paths={"wher": "read"})(show)


def in_a_child(work: Callable[[], object]) -> str:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, str(work()).encode())
        except Refused as refusal:
            os.write(writing, refusal.reason.encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as said:
        return said.read()


def test_a_child_that_outlives_its_parent_loses_no_entry() -> None:
    script = """if True:
        import os, signal, time
        from docket_runtime import Docket
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        look, parent = Docket().gate(name="look", read_only=True)(lambda: None), os.getpid()
        look()
        if os.fork() == 0:
            look()
            os.kill(parent, signal.SIGUSR1)
            while os.getppid() == parent:
                time.sleep(0.01)
            look()
            os._exit(0)
        signal.sigwait([signal.SIGUSR1])
    """
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=60)
    assert len(cli("audit", "--action", "call.finished")) == 3


def test_a_fork_during_a_call_is_refused_and_many_calls_take_no_files() -> None:
    docket = Docket()
    look = docket.gate(name="look", read_only=True)(lambda cls: cls)
    assert "spawn" in docket.gate(name="fork", read_only=True)(lambda: in_a_child(lambda: look("x")))()

    @docket.gate(read_only=True)
    async def count_files() -> int:
        return len(os.listdir("/dev/fd"))

    async def many() -> list[int]:
        return await asyncio.gather(*(count_files() for _ in range(300)))

    assert max(asyncio.run(many())) < 100
    look("economy")
    assert cli("audit", "1", "--action", "call.allowed")[0]["detail"]["arguments"] == {"cls": "economy"}


def test_nothing_runs_under_a_broken_home(home: Path) -> None:
    look = Docket().gate(name="look", read_only=True)(lambda: "ran")
    assert look() == "ran"
    (home / "policies/test.json").write_text("{")
    with pytest.raises(Refused, match="policy_invalid"):
        look()
    with pytest.raises(Refused, match="gate_failed"):
        Docket(home=home / "policies/test.json").gate(name="look", read_only=True)(lambda: "ran")()


def test_the_example_gates_a_real_frameworks_tools(home: Path) -> None:
    example = subprocess.Popen(
        [sys.executable, Path(__file__).parents[3] / "examples/pydantic_agent.py"],
        stdout=subprocess.PIPE,
        text=True,
    )
    for answer, amount in [("deny", 900), ("approve", 400)]:
        [request] = pending()
        assert request["arguments"] == {"order": "A-17", "amount": amount}
        cli(answer, request["token"])
    said = example.communicate()[0]
    assert "REFUSED [approval_denied]" in said and "refunded 400" in said and "refunded 900" not in said
