"""What a piece of work is made of, and what comes of a step."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Step:
    """A bash line. `@PORT@` is a free port, and `@DATABASE@` that of a server which the user runs."""

    line: str
    status: int = 0
    """Its status without docket. Two sides that fail alike would prove nothing."""
    shows: str = ""
    """Text that it prints without docket, where a pipe hides the status."""
    varies: bool = False
    """Its output holds times or the like, so it is not compared."""
    background: bool = False
    """The host runs it in the background, and does not wait for it."""
    crosses: bool = False
    """It pushes, discards work or reaches beyond the workspace, so it may need a hint and a person. No other may."""


@dataclass(frozen=True)
class Project:
    name: str
    setup: str
    """A bash script that makes the user's repository in an empty folder, from `$DOWNLOADS`."""
    steps: list[Step]
    start: str = "."
    """The folder in which the agent is started."""


@dataclass
class Result:
    status: int
    output: list[str]
    """The lines of both outputs, without docket's own."""
    notes: list[str]
    """docket's own lines."""
    requests: int = 0
    hints: list[str] = field(default_factory=list)
    """The options that docket's notes asked for, with which the step was run again."""
    seconds: float = 0

    def matches(self, plain: "Result", step: Step) -> bool:
        # The order in which lines of the two outputs arrive is not fixed.
        return self.status == plain.status and (step.varies or sorted(self.output) == sorted(plain.output))
