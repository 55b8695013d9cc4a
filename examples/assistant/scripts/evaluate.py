"""Asks a running desk each question of a file, and counts how often it cites the right passage first.

    python3 evaluate.py questions.jsonl

An answer is right if its first citation has the expected document or heading, or if it has none where
null is expected. The status is 1 if too few are right. Only the standard library is needed.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen


def read(path: Path, *fields: str) -> list[list[Any]]:
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            if line.strip():
                rows.append([json.loads(line)[field] for field in fields])
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path}, line {number}: write a JSON object with {' and '.join(fields)}") from None
    if not rows:
        raise ValueError(f"{path} is empty")
    return rows


def evaluate(options: argparse.Namespace) -> float:
    headers = {"Authorization": f"Bearer {options.key.read_text().strip()}"}

    def call(method: str, path: str, body: str | None = None) -> Any:
        request = Request(f"{options.desk.rstrip('/')}/{path}", None if body is None else body.encode(), headers, method=method)
        for _ in range(15):
            try:
                with urlopen(request, timeout=150) as response:
                    return json.load(response)
            except HTTPError as error:
                if error.code != 429:
                    raise ValueError(f"the desk answered {error.code}: {error.read()!r}") from None
            time.sleep(5)
        raise ValueError("the desk stays too busy; see the [turn] limits in its config.toml")

    cases = read(options.questions, options.ask, options.expect)
    for name, text in read(options.upload, "id", "text") if options.upload else []:
        call("PUT", f"documents/{quote(name, safe='')}", text)
    while True:
        status = call("GET", "documents")
        if all(document["state"] == "ready" for document in status["documents"]):
            break
        if status["trouble"]:
            raise ValueError(f"indexing is held up: {status['trouble']!r}")
        time.sleep(0.2)

    right = 0
    for question, expected in cases:
        answer = call("POST", "v1/chat/completions", json.dumps({"messages": [{"role": "user", "content": question}]}))
        first = [citation[field] for citation in answer["citations"][:1] for field in ("source", "section")]
        if expected in (first + first[1].split(" > ") if first else [None]):
            right += 1
        else:
            print(f"wrong: {question!a} cited {first!a}")
    print(f"{right} of {len(cases)} right ({right / len(cases):.1%})")
    return right / len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions", type=Path, help="JSON lines")
    parser.add_argument("--ask", default="question", metavar="FIELD", help="the field with the question")
    parser.add_argument("--expect", default="section", metavar="FIELD", help="the field with the right source")
    parser.add_argument("--least", type=float, default=0.75, help="the share that must be right; by default 0.75")
    parser.add_argument("--upload", type=Path, metavar="FILE", help='first upload each {"id", "text"} line as a document')
    parser.add_argument("--desk", default="http://127.0.0.1:8800", metavar="URL")
    parser.add_argument("--key", type=Path, default=Path("assistant-data/editor.key"), metavar="FILE")
    options = parser.parse_args()
    try:
        return 0 if evaluate(options) >= options.least else 1
    except (OSError, ValueError) as error:
        print(f"evaluate.py: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
