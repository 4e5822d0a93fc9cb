"""The guides' commands, run as they are written. Each must print the lines that its page shows, apart from figures.

A tiny student and a scripted teacher stand in for the real ones, so what a model writes is not compared.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from reactune.benchmarks.desk.env import DeskConfig, DeskEnv
from reactune.cli import app
from tests.servers import free_port, listening
from tests.support import ROOT, SMALL_MODEL, chat, completion, read_lines, tool_call, write_lines

DEMO, SHOP = ["reactune run quickstart"], ["reactune init shop", "reactune run shop/agent.yaml"]
# Each guide, and what its reader has done before.
GUIDES = {
    "README.md": [],
    "docs/demo.md": [],
    "docs/walkthrough.md": [],
    "docs/your-agent.md": SHOP,
    "docs/students.md": DEMO,
    "docs/logs.md": ["echo 'env: {logs: conversations.jsonl}' > logs.yaml"],
    "docs/switching.md": [],
    "docs/clusters.md": [],
}
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("[cdst]*/*.md"))]
TINS = {"type": "object", "properties": {"tins": {"type": "integer"}}}
BY_A_MODEL = re.compile("⟦?(Thought|Action|Observation|Question):")
FIGURE = re.compile(r"\d[\d.,]*\d|\d")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(page):
    """Each with the lines that it prints."""
    for block in blocks(page, "console"):
        for part in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *printed = part.splitlines()
            yield command, printed


def first_missing(shown, output):
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in (one for one in shown if one != "…" and not BY_A_MODEL.match(one)):
        text = f"{line.split()[0]} …" if line.startswith(" ") else line  # a table's row is known by its first word
        parts = (FIGURE.pattern.join(["(?:", ")"]).join(map(re.escape, FIGURE.split(part))) for part in text.split("…"))
        pattern = re.compile(".*".join(parts))
        if not any(map(pattern.fullmatch, lines)):
            return line
    return None


def test_a_line_that_is_not_printed_is_found():
    shown = ["12 episodes in a, …", "…", " kept  3", "Action: x[1]", "Saved."]
    assert first_missing(shown, "1,300 episodes in a, 2 new.\nmore\n kept 9 teacher 9\nSaved.") is None
    assert first_missing(shown, "1 episodes in a, 2 new.\nSaved.\n kept 9") == "Saved."


@pytest.fixture(scope="module")
def answers():
    desk = DeskEnv(DeskConfig(kinds=["fact", "arithmetic", "timetable", "seat", "email", "no_tool"]), 0).tasks.collect
    with (ROOT / "data/support/questions.csv").open() as file:
        known = {row["Message"]: row["Answer"] for row in csv.DictReader(file)}
    known |= {row["question"]: row["answer"] for row in read_lines(ROOT / "src/reactune/starter/tasks.jsonl")}
    return known | {task.question: task.answers[0] for task in desk if task.answers}


class Reader:
    def __init__(self, server, tiny_model, answers):
        self.server, self.answers, self.port, self.servers, self.asked = server, answers, free_port(), ExitStack(), 0
        server.respond = self.teach
        self.stand_ins = {
            "https://api.openai.com/v1": server.url,
            "--base-url URL": f"--base-url {server.url}",
            "8000": str(self.port),
            SMALL_MODEL: str(tiny_model),
            "ibm-granite/granite-4.0-350m": str(tiny_model),
        }
        self.tiny = {"student.model": tiny_model, "agent.max_reply_tokens": 8, "train.epochs": 0.2}

    def teach(self, request):
        last = request["messages"][-1]
        if "tools" not in request:
            return completion(f"Action: finish[{self.answers.get(last['content'].removeprefix('Question: '), '?')}]")
        tins = last["role"] == "user" and int(last["content"].split()[0])
        calls = [tool_call("quote", f"call_{tins}", tins=tins)] if tins else []
        return 200, completion(None if tins else last["content"], tool_calls=calls)[1] | {"id": f"chatcmpl-{tins}"}

    def use_the_app(self):
        tools, url = (
            [{"type": "function", "function": {"name": "quote", "parameters": TINS}}],
            f"http://127.0.0.1:{self.port}/v1",
        )
        for tins in range(100 + self.asked, 140 + self.asked):
            request = {"model": "big", "messages": [{"role": "user", "content": f"{tins} tins?"}], "tools": tools}
            call = httpx2.post(f"{url}/chat/completions", json=request).json()["choices"][0]["message"]
            request["messages"] += [call, {"role": "tool", "tool_call_id": f"call_{tins}", "content": str(6 * tins)}]
            httpx2.post(f"{url}/chat/completions", json=request)
            httpx2.post(f"{url}/feedback", json={"id": f"chatcmpl-{tins}", "success": True})
        self.asked += 40

    def in_practice(self, text):
        for written, used in self.stand_ins.items():
            text = text.replace(written, used)
        return text

    def settings(self, words):
        """For the commands that start a run, which keeps them."""
        if words[1] not in ("run", "collect", "record", "fetch", "ask") or words[2].startswith("runs/"):
            return {}
        taught = {"teacher.base_url": self.server.url, "filter.unsupported": False}
        if words[2] == "quickstart":
            small = {"env.eval_tasks": 6, "collect.target_successes": 12, "collect.teacher_tasks": 120}
            return self.tiny | taught | small | {"practice.validation_tasks": 6, "practice.attempts": 6}
        if words[1] == "record":
            return self.tiny | {"env.eval_share": 0.5, "compare.margin": 0.3}
        return self.tiny | (taught | {"compare.arms": ["student-tuned"]} if "agent" in words[2] else {})

    def type(self, command):
        words = shlex.split(command := self.in_practice(command))
        if words[0] != "reactune":
            return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
        self.servers.close()
        settings = self.settings(words).items()
        arguments = words[1:] + [f"--set={key}={json.dumps(value, default=str)}" for key, value in settings]
        arguments += ["--arm=teacher-few-shot"] * (words[1] == "ask")  # the tiny student gives no answer
        if words[1] in ("serve", "record"):
            output = self.servers.enter_context(listening(*arguments))
            if words[1] == "record" or "cascade" in words:
                self.use_the_app()
            return output
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES)
def test_a_guides_commands_print_what_it_shows(page, server, tiny_model, answers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_API_KEY", "not-a-real-key")
    for folder in "data/support", "configs":
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("*.db"))
    chats = [chat(f"{n} tins?", ("quote", {"tins": n}, str(6 * n)), str(6 * n), reward=1) for n in range(1, 31)]
    write_lines(Path("conversations.jsonl"), chats)
    Path("redact.py").write_text("def redact(text): return text.replace('order', 'thing')")
    airline = next(Path(os.environ.get("REACTUNE_DATA", "nowhere")).rglob("tau_airline_gpt4o.json.gz"), None)
    if airline:
        Path(airline.name).symlink_to(airline)

    reader = Reader(server, tiny_model, answers)
    with reader.servers:
        for command, shown in [*((one, []) for one in GUIDES[page]), *commands(ROOT / page)]:
            if "airline" in command and not airline:
                pytest.skip("REACTUNE_DATA lacks the airline log")
            output = reader.type(command)
            assert not (line := first_missing(list(map(reader.in_practice, shown)), output)), (
                f"{command}: {line}\n{output}"
            )


@pytest.mark.parametrize("doc", PAGES, ids=lambda doc: doc.stem)
def test_every_link_leads_to_a_file_and_a_heading(doc):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", doc.read_text("utf-8")):
        file = doc.parent / target if target else doc
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


@pytest.mark.parametrize("doc", PAGES, ids=lambda doc: doc.stem)
def test_every_other_documented_command_is_one_that_exists(doc):
    lines = "".join(blocks(doc, "sh")).replace("\\\n", "").splitlines()
    typed = [one for line in lines for one in line.split("&& ") if one.startswith("reactune ")]
    assert not typed or str(doc.relative_to(ROOT)) not in list(GUIDES)[1:], "a guide shows what its commands print"
    for _, name, *arguments in (shlex.split(one, comments=True) for one in typed):
        assert get_command(app).commands[name].make_context(name, arguments).params
