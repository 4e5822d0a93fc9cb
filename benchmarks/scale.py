"""Each stage's time and memory outside the model. Usage: python -m benchmarks.scale [EPISODES...]

The guide's HotpotQA episodes are replayed for numbered copies of their questions, by a model that answers at once.
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import reactune
from benchmarks.processes import measure
from reactune.core.files import read_records, write_records
from reactune.core.messages import Reply
from reactune.core.records import Episode

ARMS = ["teacher-few-shot", "student-few-shot"]
TOOLS = """
import json, pathlib
_PAGES = json.loads(pathlib.Path(__file__).with_name("pages.json").read_text())

def search(title: str):
    "Open a page."
    return _PAGES[title][:-1] + "."  # a text of its own, as a real tool would return

READ_ONLY = [search]
"""


class Replay:
    name = "replay"

    def __init__(self, home):
        self._steps = {one.question: one.steps for one in read_records(home / "guided.jsonl", Episode)}

    async def generate(self, messages, sampling, handle):
        question, *turns = messages[handle.shared_messages :]
        step = self._steps[question.content.partition("# ")[2]][len(turns) // 2]
        return Reply(f"Thought: {step.thought}\nAction: {step.spelt}")

    async def aclose(self):
        pass


def prepare(home, count):
    """`count` episodes are collected, two for each task, and as many are compared, one for each task and arm."""
    from benchmarks.workloads import HOTPOTQA

    guided = [one for one in HOTPOTQA.guided(600) if {step.tool for step in one.calls} == {"search"}]
    write_records(home / "guided.jsonl", guided)
    pages = {title: step.observation for one in guided for step in one.calls for title in step.input.values()}
    (home / "pages.json").write_text(json.dumps(pages))
    (home / "tools.py").write_text(TOOLS)
    for name, numbers in ("train", range(count // 2)), ("eval", range(count // 2, count)):
        copies = ((number, guided[number % len(guided)]) for number in numbers)
        tasks = [{"question": f"{number}# {one.question}", "answer": one.answer} for number, one in copies]
        (home / f"{name}.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    return {"distinct_questions": len(guided)}


def _collect(home):
    settings = {
        "env": {"tasks": home / "train.jsonl", "eval_tasks": home / "eval.jsonl", "tools": home / "tools.py"},
        "teacher.model": "replay",
        "collect.samples": 2,
        "filter.duplicates": False,  # so that rows are built for both samples
    }
    return {"episodes": len(reactune.collect(out=home / "run", settings=settings, quiet=True))}


def _filter(home):
    return {"kept": reactune.filter(home / "run", quiet=True).kept}


def _rows(home):
    from reactune.run import Run
    from reactune.stages.train.imitation import make_rows
    from reactune.student.setup import student_agent

    with Run.reopen(home / "run", None, quiet=True) as run:
        kept, setup = read_records(run.folder.kept, Episode), student_agent(run.config, run.env, None)
        return {"rows": make_rows(kept, *setup, run.config.train.max_tokens, home / "rows.arrow")[0].rows}


def _compare(home):
    report = reactune.compare(home / "run", arms=ARMS, quiet=True)
    episodes = sum(arm.n for arm in report.arms.values())
    return {"episodes": episodes, "page_mb": (home / "run" / "report.html").stat().st_size / 1e6}


# The second `compare` finds its episodes, and only writes the report.
STAGES = {"collect": _collect, "filter": _filter, "rows": _rows, "compare": _compare, "report": _compare}


def timed(home, stage):
    model = Replay(home)
    with patch("reactune.evaluation.arms.open_model", return_value=model):
        began = time.perf_counter()
        return STAGES[stage](home) | {"seconds": time.perf_counter() - began}


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (10_000, 100_000)):
        with TemporaryDirectory() as folder:
            measure("scale.prepare", Path(folder), count=size)
            for stage in STAGES:
                measure("scale.timed", Path(folder), stage=stage)
