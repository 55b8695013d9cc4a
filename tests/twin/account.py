"""The user who does the work, who is never root, and the homes that they get."""

import contextlib
import ctypes
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ACCOUNT = "docket-twin"
PR_SET_CHILD_SUBREAPER = 36
# How this machine reaches its registries.
INHERITED = re.compile(r"_proxy$|cert|ca_bundle|cainfo|_registry$|index_url$", re.IGNORECASE)
SETTINGS = {
    "LANG": "C.UTF-8",
    "SHELL": "/bin/bash",
    "NO_COLOR": "1",
    # With fixed dates, the same work gives the same commit ids.
    "GIT_AUTHOR_DATE": "2025-01-01T00:00:00Z",
    "GIT_COMMITTER_DATE": "2025-01-01T00:00:00Z",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "RUSTUP_AUTO_INSTALL": "0",
    "UV_PYTHON_DOWNLOADS": "never",
}


def user() -> pwd.struct_passwd:
    if os.getuid() != 0:
        return pwd.getpwuid(os.getuid())
    if all(entry.pw_name != ACCOUNT for entry in pwd.getpwall()):
        subprocess.run(["/usr/sbin/useradd", "--system", "--create-home", ACCOUNT], check=True)
    return pwd.getpwnam(ACCOUNT)


@contextlib.contextmanager
def stage(keep: bool) -> Iterator[Path]:
    """A folder for the homes. It is not among the temporary folders, which the sandbox treats apart."""
    # Servers that a step leaves behind become this process's children, so that it can end them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    folder = Path(tempfile.mkdtemp(prefix="twin-", dir=user().pw_dir)).resolve()
    try:
        yield folder
    finally:
        end_children()
        if keep:
            print(f"The homes are kept in {folder}")
        else:
            remove(folder)


def end_children() -> None:
    lists = Path("/proc/self/task")
    while children := [int(pid) for file in lists.glob("*/children") for pid in file.read_text().split()]:
        for pid in children:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def remove(folder: Path) -> None:
    # An overlay leaves a folder that nobody may enter.
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                inner.chmod(0o700)
    shutil.rmtree(folder)


def hand_over(folder: Path) -> None:
    """Gives the user the folders alone, since the files are hard links to this machine's own."""
    owner = user()
    for inner, _, _ in os.walk(folder):
        os.chown(inner, owner.pw_uid, owner.pw_gid)


@dataclass
class Home:
    path: Path
    programs: list[Path]
    """The folders that come before the system's in `PATH`."""

    def start(self, *words: str | Path, cwd: Path | None = None, **options: Any) -> subprocess.Popen[str]:
        owner = user()
        env = {name: value for name, value in os.environ.items() if INHERITED.search(name)} | SETTINGS
        env["PATH"] = ":".join([*map(str, self.programs), "/usr/local/bin", "/usr/bin", "/bin"])
        env |= {"HOME": str(self.path), "USER": owner.pw_name, "LOGNAME": owner.pw_name}
        if os.getuid() == 0:
            options |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(
            words, cwd=cwd or self.path, env=env, text=True, start_new_session=True, **options
        )

    def run(self, *words: str | Path, cwd: Path | None = None) -> str:
        """Runs what the user would do themselves, which must succeed."""
        process = self.start(*words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output, errors = process.communicate()
        if process.returncode != 0:
            raise RuntimeError(f"{' '.join(map(str, words))} failed in {self.path}:\n{output}{errors}")
        return output
