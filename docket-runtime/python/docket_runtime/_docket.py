"""The decorator, and who is calling."""

import contextlib
import contextvars
import functools
import inspect
import json
import math
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar, cast, overload

from . import _json
from ._call import Call, answer_of, wait, wait_async
from ._errors import DocketError, Refused
from ._native import Checkpoint, Pending
from ._running import as_current

Function = TypeVar("Function", bound=Callable[..., Any])


_all: "weakref.WeakSet[Docket]" = weakref.WeakSet()


def _close_all() -> None:
    """An open store must not cross a fork. Each closes once its calls have ended, and opens at the next."""
    for docket in list(_all):
        docket._opened = None


def _unlock_all() -> None:
    for docket in list(_all):
        docket._opening = threading.Lock()


os.register_at_fork(before=_close_all, after_in_child=_unlock_all)


class Docket:
    """The checkpoint on one home, which is opened at the first call.

    `home` defaults to `DOCKET_HOME` or `~/.docket`, and `timeout` is the seconds that a request stays open.
    `secrets` are masked wherever they appear. `raises` turns the message of a `DocketError` into the
    exception that your framework hands to the model.
    """

    def __init__(
        self,
        agent: str = "agent",
        *,
        role: str = "default",
        home: str | os.PathLike[str] | None = None,
        workspace: str | os.PathLike[str] | None = None,
        approval: Literal["wait", "park", "refuse"] = "wait",
        timeout: float | None = None,
        secrets: Iterable[str] = (),
        raises: Callable[[str], BaseException] | None = None,
    ) -> None:
        if approval not in ("wait", "park", "refuse"):
            raise ValueError('`approval` is "wait", "park" or "refuse"')
        if timeout is not None and not 0 <= timeout < math.inf:
            raise ValueError("`timeout` is a number of seconds, since silence must deny in the end")
        self._home = None if home is None else os.path.abspath(os.path.expanduser(home))
        self._secrets = [secrets] if isinstance(secrets, str) else list(secrets)
        self._raises = raises
        self._opened: Checkpoint | None = None
        self._opening = threading.Lock()
        place = None if workspace is None else os.path.abspath(os.path.expanduser(workspace))
        self._usual = {
            "agent": agent,
            "role": role,
            "workspace": place,
            "approval": approval,
            "timeout": timeout,
            "run": None,
            "context": None,
        }
        self._caller = contextvars.ContextVar[dict[str, Any]]("docket caller")
        _all.add(self)

    @contextlib.contextmanager
    def acting_as(
        self,
        agent: str | None = None,
        *,
        role: str | None = None,
        run: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Iterator[None]:
        """Names the caller, its run or its context, for the calls and texts of this thread or task.

        `context` is facts for rules to read, such as the signed-in customer. It is copied now, and replaces that
        of an outer block.
        """
        given = {name: value for name, value in [("agent", agent), ("role", role), ("run", run)] if value}
        if context is not None:
            if not isinstance(context, Mapping):
                raise TypeError('`context` is a mapping, such as {"customer": "c-17"}')
            given["context"] = _json.exactly(context)
        before = self._caller.set(self._caller.get({}) | given)
        try:
            yield
        finally:
            self._caller.reset(before)

    @overload
    def gate(self, function: Function, /) -> Function: ...

    @overload
    def gate(
        self,
        /,
        *,
        name: str | None = None,
        read_only: bool = False,
        paths: Mapping[str, Literal["read", "write"]] | None = None,
        shell_line: str | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[[Function], Function]: ...

    def gate(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        read_only: bool = False,
        paths: Mapping[str, Literal["read", "write"]] | None = None,
        shell_line: str | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[..., Any]:
        """Puts a function, sync or async, behind the checkpoint. It keeps its signature and docstring.

        `paths` and `shell_line` name the parameters that `path` and `command` rules should see. `ignore`
        names those that are not the model's, such as a framework's context.
        """
        ignored = {ignore} if isinstance(ignore, str) else set(ignore)

        def decorate(function: Function) -> Function:
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise TypeError("a generator's output cannot be screened; return a list")
            signature = inspect.signature(function)
            left_out = ignored | _receiver(function, signature)
            declared = {*(paths or {}), *filter(None, [shell_line])}
            if wrong := (left_out | declared) - set(signature.parameters) | (left_out & declared):
                raise TypeError(f"{function.__name__} has no parameter to judge by the name {min(wrong)!r}")
            tool = {
                "tool": name or function.__name__,
                "read_only": read_only,
                "paths": dict(paths or {}),
                "shell_line": shell_line,
            }

            def start(*args: Any, **kwargs: Any) -> Call:
                arguments = _arguments(signature, left_out, args, kwargs)
                return Call(self._checkpoint, self._describe_caller(), tool, arguments)

            wrap = self._awaiting if inspect.iscoroutinefunction(function) else self._blocking
            return cast(Function, functools.wraps(function)(wrap(function, start)))

        return decorate if function is None else decorate(function)

    def screen_input(self, text: str) -> str:
        """Applies the `pre_input` rules, and returns the text for the model, or raises `Refused`.

        Give it only the user's own words, since the run then trusts the values in them.
        """
        return self._screen(text, is_input=True)

    def screen_output(self, text: str) -> str:
        """Applies the `pre_output` rules to the model's reply, and returns the text for the user."""
        return self._screen(text, is_input=False)

    async def screen_input_async(self, text: str) -> str:
        """Like `screen_input`, without blocking the loop."""
        return await self._screen_async(text, is_input=True)

    async def screen_output_async(self, text: str) -> str:
        """Like `screen_output`, without blocking the loop."""
        return await self._screen_async(text, is_input=False)

    def _screen(self, text: str, *, is_input: bool) -> str:
        with self._screening(text, is_input) as pending:
            wait(pending)
            return str(answer_of(pending, Refused)["text"])

    async def _screen_async(self, text: str, *, is_input: bool) -> str:
        with self._screening(text, is_input) as pending:
            await wait_async(pending)
            return str(answer_of(pending, Refused)["text"])

    @contextlib.contextmanager
    def _screening(self, text: str, is_input: bool) -> Iterator[Pending]:
        whole = str.encode(text, errors="replace").decode()
        try:
            checkpoint = self._checkpoint()
            pending = checkpoint.screen(json.dumps(self._describe_caller()), is_input, whole)
        except (RuntimeError, OSError) as error:
            raise Refused("gate_failed", str(error)) from None
        try:
            yield pending
        finally:
            # This withdraws the request of a caller that was interrupted.
            pending.end()
            # A traceback may keep this frame, which must not keep the store open.
            del checkpoint

    def _describe_caller(self) -> dict[str, Any]:
        return self._usual | self._caller.get({}) | {"lease": os.getenv("DOCKET_LEASE") or None}

    def _checkpoint(self) -> Checkpoint:
        with self._opening:
            opened = self._opened = self._opened or Checkpoint(self._home, self._secrets)
            return opened

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except DocketError as error:
            if self._raises is None:
                raise
            raise self._raises(str(error)) from error

    def _blocking(self, function: Callable[..., Any], start: Callable[..., Call]) -> Callable[..., Any]:
        def gated(*args: Any, **kwargs: Any) -> Any:
            with self._translated(), contextlib.closing(start(*args, **kwargs)) as call:
                with _withdrawing(call):
                    wait(call.pending)
                with _running(call) as outcome:
                    outcome.append(_finished(function(*args, **kwargs)))
                wait(call.pending)
                return call.release()

        return gated

    def _awaiting(self, function: Callable[..., Any], start: Callable[..., Call]) -> Callable[..., Any]:
        async def gated(*args: Any, **kwargs: Any) -> Any:
            with self._translated(), contextlib.closing(start(*args, **kwargs)) as call:
                with _withdrawing(call):
                    await wait_async(call.pending)
                with _running(call) as outcome:
                    outcome.append(_finished(await function(*args, **kwargs)))
                await wait_async(call.pending)
                return call.release()

        return gated


def _receiver(function: Callable[..., Any], signature: inspect.Signature) -> set[str]:
    """A method's `self` or `cls`. Elsewhere, a parameter of that name is the model's like any other."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    is_method = bool(owner) and not owner.endswith("<locals>") and not inspect.ismethod(function)
    return set(list(signature.parameters)[:1]) & {"self", "cls"} if is_method else set()


def _arguments(
    signature: inspect.Signature, left_out: set[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """With defaults filled in, and `**kwargs` spread, since a rule must see all that the function will."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if name in left_out:
            continue
        if signature.parameters[name].kind is not inspect.Parameter.VAR_KEYWORD:
            arguments[name] = value
        elif twice := value.keys() & arguments:
            raise Refused("invalid_call", f"two arguments are named {min(twice)!r}; leave the keyword out")
        else:
            arguments |= value
    return arguments


def _finished(result: Any) -> Any:
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
        raise TypeError("a gated function must return its result, not a coroutine or a generator")
    return result


@contextlib.contextmanager
def _withdrawing(call: Call) -> Iterator[None]:
    try:
        yield
    except BaseException:
        call.withdraw()
        raise


@contextlib.contextmanager
def _running(call: Call) -> Iterator[list[Any]]:
    running = call.clear()
    outcome: list[Any] = []
    try:
        with as_current(running):
            yield outcome
    except Exception as error:  # noqa: BLE001  # `release` raises it, once it is screened.
        call.report_error(error)
    except BaseException as interruption:
        call.give_up(f"it was interrupted by {type(interruption).__name__}", unknown=True)
        raise
    else:
        call.report_result(outcome[0])
