"""Downloads the pinned sources, and lays this machine's toolchains out in a home as their installers do."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from account import Home, hand_over

PNPM = "10.18.0"
UV = "0.9.5"


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def download(folder: Path) -> None:
    folder.mkdir()
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    commands = [
        ["npm", "pack", "--silent", "minimist@1.2.8", "create-vite@7.1.3", f"pnpm@{PNPM}"],
        [*pip, "download", "--no-deps", "--no-binary", "python-dotenv", "python-dotenv==1.1.1"],
        [*pip, "install", "--root-user-action", "ignore", "--target", "uv", f"uv=={UV}"],
        ["env", f"CARGO_HOME={folder}/cargo", "cargo", "info", "--quiet", "walkdir@2.5.0"],
    ]
    for process in [subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) for words in commands]:
        if process.wait() != 0:
            raise RuntimeError(f"cannot download: {process.args!r}")


def link(source: str | Path, target: str | Path) -> None:
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)


def link_tree(source: Path, target: Path, *without: str) -> None:
    shutil.copytree(
        source, target, symlinks=True, copy_function=link, ignore=shutil.ignore_patterns(*without)
    )


def program(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise RuntimeError(f"the twin test needs {name}")
    return Path(found).resolve()


def rustup(home: Path) -> Path:
    toolchain = Path(output_of("rustc", "--print", "sysroot")).resolve()
    name = f"stable-{output_of('rustc', '--print', 'host-tuple')}"
    link_tree(toolchain, home / ".rustup/toolchains" / name, "share", "src")
    (home / ".rustup/settings.toml").write_text(f'version = "12"\ndefault_toolchain = "{name}"\n')
    programs = home / ".cargo/bin"
    link(program("rustup"), programs / "rustup")
    for proxy in ["cargo", "cargo-clippy", "cargo-fmt", "rustc", "rustdoc", "rustfmt"]:
        (programs / proxy).symlink_to("rustup")
    return programs


def python(prefix: Path) -> None:
    """Puts the Python that runs this test under another prefix."""
    base, name = Path(sys.base_prefix), f"python{sysconfig.get_python_version()}"
    link_tree(Path(sysconfig.get_path("stdlib")), prefix / "lib" / name, "site-packages", "test")
    for library in base.glob("lib/libpython*.so*"):
        link(library, prefix / "lib" / library.name)
    # pyenv builds in the place of Python's library, which the user may not be able to read.
    code, built_in = (base / "bin" / name).read_bytes(), f"{base}/lib\0".encode()
    relative = b"$ORIGIN/../lib\0".ljust(len(built_in), b"\0")
    binary = prefix / "bin" / name
    binary.parent.mkdir()
    binary.write_bytes(code.replace(built_in, relative) if len(relative) == len(built_in) else code)
    binary.chmod(0o755)
    for alias in ["python", "python3"]:
        binary.with_name(alias).symlink_to(name)


def pyenv(home: Path) -> list[Path]:
    root, version = home / ".pyenv", platform.python_version()
    python(root / "versions" / version)
    if shutil.which("pyenv") is None:
        return [root / "versions" / version / "bin"]
    for part in ["bin", "libexec", "pyenv.d"]:
        link_tree(program("pyenv").parents[1] / part, root / part)
    (root / "version").write_text(f"{version}\n")
    return [root / "shims", root / "bin"]


def uv(home: Path, downloads: Path) -> Path:
    build = f"cpython-{platform.python_version()}-linux-{platform.machine()}-gnu"
    python(home / ".local/share/uv/python" / build)
    link(downloads / "uv/bin/uv", home / ".local/bin/uv")
    return home / ".local/bin"


def nvm(home: Path) -> Path:
    prefix = home / ".nvm/versions/node" / output_of("node", "--version")
    link(output_of("node", "--print", "process.execPath"), prefix / "bin/node")
    link_tree(program("npm").parents[1], prefix / "lib/node_modules/npm")
    for name in ["npm", "npx"]:
        (prefix / "bin" / name).symlink_to(f"../lib/node_modules/npm/bin/{name}-cli.js")
    return prefix / "bin"


def mise(home: Path, downloads: Path) -> Path:
    prefix = home / ".local/share/mise/installs/npm-pnpm" / PNPM
    package = prefix / "lib/node_modules/pnpm"
    package.mkdir(parents=True)
    output_of("tar", "-xzf", downloads / f"pnpm-{PNPM}.tgz", "--strip-components=1", "-C", package)
    (package / "bin/pnpm.cjs").chmod(0o755)
    (prefix / "bin").mkdir()
    (prefix / "bin/pnpm").symlink_to("../lib/node_modules/pnpm/bin/pnpm.cjs")
    return prefix / "bin"


def furnish(path: Path, downloads: Path, docket: Path) -> Home:
    home = Home(path, [mise(path, downloads), nvm(path), *pyenv(path), rustup(path), uv(path, downloads)])
    # A copy, since a build may replace the binary while the test runs.
    shutil.copy(docket, path / ".local/bin/docket")
    hand_over(path)
    if (path / ".pyenv/bin").exists():
        home.run("pyenv", "rehash")
    settings = {"user.name": "Test", "user.email": "test@example.com", "init.defaultBranch": "main"}
    for name, value in settings.items():
        home.run("git", "config", "--global", name, value)
    return home
