"""Replays transcripts against any stdio server. It needs only the standard library.

    python tests/replay.py tests/transcripts/*.txt -- python -m openchrome_ref --toolset fixtures

In a transcript, `#` begins a comment, `>` a line for the server and `<` the next line from it.
What comes out may have more fields than the transcript shows. In its place, "*" is any value,
"-" is a field that must be absent, and "$name" is any value, which later lines repeat.
After the last line, stdin is closed, and the server must send nothing more.
"""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

PATIENCE = 30


def matches(expected, got, names):
    if isinstance(expected, dict):
        return isinstance(got, dict) and all(
            key not in got if value == "-" else key in got and matches(value, got[key], names)
            for key, value in expected.items()
        )
    if isinstance(expected, list):
        same_length = isinstance(got, list) and len(got) == len(expected)
        return same_length and all(matches(e, g, names) for e, g in zip(expected, got, strict=True))
    if isinstance(expected, str) and expected.startswith("$"):
        return names.setdefault(expected, got) == got
    return expected == "*" or (
        expected == got and isinstance(expected, bool) == isinstance(got, bool)
    )


def replay(path, command):
    """What went wrong, or None."""
    names = {}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        timer = threading.Timer(PATIENCE, server.kill)
        timer.start()
        try:
            for number, line in enumerate(Path(path).read_text().splitlines(), 1):
                mark, text = line.strip()[:1], line.strip()[1:].strip()
                if mark == ">":
                    text = re.sub(r'"(\$\w+)"', lambda name: json.dumps(names[name[1]]), text)
                    print(text, file=server.stdin, flush=True)
                elif mark == "<":
                    got = server.stdout.readline()
                    if not (got and matches(json.loads(text), json.loads(got), names)):
                        return f"{path}:{number}: got {got.strip() or 'nothing'}"
            server.stdin.close()
            extra = server.stdout.read()
            return f"{path}: then also got {extra.strip()}" if extra else None
        finally:
            timer.cancel()
            server.kill()


if __name__ == "__main__":
    split = sys.argv.index("--")
    faults = [fault for path in sys.argv[1:split] if (fault := replay(path, sys.argv[split + 1 :]))]
    print(*faults, f"{split - 1 - len(faults)} of {split - 1} transcripts replayed", sep="\n")
    sys.exit(bool(faults))
