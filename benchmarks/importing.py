"""The memory of `reactune import` as a log grows. Usage: python -m benchmarks.importing [CONVERSATIONS...]"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import reactune
from benchmarks.processes import measure

CALLS, RESULT_CHARS = 5, 4000


def requests(number):
    """Those of one conversation, each with all that came before it."""
    turns = [{"role": "system", "content": "A rule. " * 500}, {"role": "user", "content": f"Where is order {number}?"}]
    for page in range(CALLS):
        call = {"id": "1", "function": {"name": "look_up", "arguments": json.dumps({"order": number, "page": page})}}
        turns.append({"role": "assistant", "tool_calls": [call]})
        yield {"id": f"{number}-{page}", "messages": list(turns)}
        turns.append(
            {"role": "tool", "tool_call_id": "1", "content": f"Row {number} {page}. ".ljust(RESULT_CHARS, "x")}
        )
    yield {"id": str(number), "messages": [*turns, {"role": "assistant", "content": "On its way."}]}


def imported(home, conversations):
    with (log := home / "log.jsonl").open("w") as file:
        file.writelines(json.dumps(one) + "\n" for number in range(conversations) for one in requests(number))
    began = time.perf_counter()
    reactune.import_log(log, out=home / "run", quiet=True, return_episodes=False)
    sizes = {"log_mb": log, "episodes_mb": home / "run" / "episodes.jsonl"}
    return {name: path.stat().st_size / 1e6 for name, path in sizes.items()} | {"seconds": time.perf_counter() - began}


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (1000, 10_000)):
        with TemporaryDirectory() as folder:
            measure("importing.imported", Path(folder), conversations=size)
