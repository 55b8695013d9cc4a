"""What the work left behind: every file, and what git says of each repository."""

import hashlib
import os
import re
import stat
from pathlib import Path

from account import Home

# These differ between any two runs, since they hold times, process ids or hashes of the home's path.
UNSTEADY = re.compile(
    r"(^|/)(__pycache__|target|\.nyc_output|coverage|\.coverage|nohup\.out|[^/]*\.log)$"
    r"|node_modules/(\.vite|\.vite-temp|\.cache|\.modules\.yaml|\.pnpm-workspace-state[^/]*)$"
    r"|\.dist-info/(RECORD|uv_cache\.json)$"
    # git is asked about its own data. Its settings and hooks are compared as files.
    r"|\.git/(?!(config|hooks|info)($|/))"
)
QUESTIONS = [
    "for-each-ref",
    "symbolic-ref HEAD",
    "stash list",
    "worktree list --porcelain",
    "fsck --no-dangling",
]


def describe(home: Home, folder: Path) -> dict[str, str]:
    """Each path in the folder, with its mode and a digest of its content."""
    tree, place = {}, bytes(home.path)
    for parent, folders, files in os.walk(folder):
        for path in [Path(parent, name) for name in folders + files]:
            name, mode = str(path.relative_to(folder)), path.lstat().st_mode
            if UNSTEADY.search(name):
                if path.name in folders:
                    folders.remove(path.name)
                continue
            content = b""
            if stat.S_ISLNK(mode):
                content = bytes(path.readlink())
            elif stat.S_ISREG(mode):
                content = path.read_bytes()
            digest = hashlib.sha256(content.replace(place, b"~")).hexdigest()[:12]
            tree[name] = f"{stat.filemode(mode)} {digest}"
            if path.name.endswith(".git"):
                for question in QUESTIONS + (["ls-files --stage"] if path.name == ".git" else []):
                    answer = home.run("bash", "-c", f'git --git-dir "$0" {question} 2>&1; echo $?', path)
                    tree[f"{name} (git {question})"] = answer.replace(str(home.path), "~")
    return tree


def differences(plain: dict[str, str], gated: dict[str, str]) -> list[str]:
    """The paths that differ, but for those inside a folder that itself does."""
    differing = {name for name in plain.keys() | gated.keys() if plain.get(name) != gated.get(name)}
    return sorted(name for name in differing if str(Path(name).parent) not in differing)
