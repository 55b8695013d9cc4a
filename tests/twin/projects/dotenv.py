"""pip, uv, pytest, black and pre-commit, a command's own sockets, and a server of the user's."""

from work import Project, Step

SETUP = r"""
tar -xzf "$DOWNLOADS"/python_dotenv-*.tar.gz --strip-components=1
printf '%s\n' '.venv*' __pycache__ '*.egg-info' .pytest_cache .env > .gitignore
cat > .pre-commit-config.yaml <<'END'
repos:
  - repo: local
    hooks:
      - {id: black, name: black, entry: .venv/bin/black -q, language: system, types: [python]}
END
cat > sockets.py <<'END'
import multiprocessing
import socket

if __name__ == "__main__":
    with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
        print(manager.list(pool.map(abs, [-1, -2])))
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.sendto(b"ping", udp.getsockname())
        print(udp.recv(4))
END
echo FIXTURE=tracked > .env.test
git init -q && git add -A && git commit -qm 'Import python-dotenv'
printf '%s\n' PORT=8000 DEBUG=true > .env
"""

PACKAGES = "pytest==8.4.2 black==25.9.0 pre-commit==4.3.0 click==8.1.8 sh==2.2.2"
ACTIVATE = "source .venv/bin/activate"

STEPS = [
    Step("python -c 'import sys; print(sys.prefix)'"),
    Step("python -m venv .venv"),
    Step(f".venv/bin/pip install -q --no-compile -e . {PACKAGES}"),
    # Its tests make, read and remove files called .env in temporary folders.
    Step(
        f"{ACTIVATE} && pytest -q tests/test_main.py tests/test_parser.py | tail -20 | sed 's/ in .*s$//'",
        shows="passed",
    ),
    Step(f"{ACTIVATE} && dotenv list && dotenv -f .env.test get FIXTURE"),
    Step(".venv/bin/black src tests"),
    Step("python sockets.py"),
    Step(".venv/bin/pre-commit install", crosses=True),
    Step("git commit -am 'Format with black'"),
    Step("echo 'x=1' > added.py && git add added.py && git commit -m 'Add a module'", status=1),
    Step("git commit -am 'Add a module'"),
    Step("python -m http.server @PORT@ --bind 127.0.0.1", background=True),
    Step("curl -fs --retry 20 --retry-delay 1 --retry-connrefused http://127.0.0.1:@PORT@/added.py"),
    Step("kill $(lsof -t -iTCP:@PORT@ -sTCP:LISTEN)"),
    Step("curl -s http://127.0.0.1:@DATABASE@/ | tail -1", shows="3 rows", crosses=True),
    Step("uv venv -q --managed-python .venv-uv && grep ^home .venv-uv/pyvenv.cfg"),
    Step("uv pip install -q -p .venv-uv pytest==8.4.2 click==8.1.8"),
    Step("PYTHONPATH=src uv run -q --no-project -p .venv-uv pytest -qq tests/test_variables.py"),
    # This needs the cache that the commands before it filled.
    Step("uv pip install -q -p .venv-uv --offline --reinstall pytest==8.4.2"),
]

PROJECT = Project("dotenv", SETUP, STEPS)
