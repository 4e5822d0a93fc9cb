"""The paper's methods, as prompts, as training rows and in the report. A scripted server drives each branch."""

import json
from collections import defaultdict
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.core.records import Step
from reactune.prompts.formats.answer import AnswerFormat
from reactune.rollout.policies.voting import is_confident, majority
from tests.support import DESK, completion, read_lines, refusal, write_lines

TOOLS = 'def find(name): return {"lima": "Lima is in Peru."}.get(name, "")'
EXEMPLAR = {
    "question": "Where is Oslo?",
    "steps": [
        {"thought": "I look it up.", "tool": "find", "input": "oslo", "observation": "It is in Norway."},
        {"thought": "So Norway.", "tool": "finish", "input": "Norway"},
    ],
}
TEACHER = "teacher-few-shot"


@pytest.fixture
def compare(tmp_path, server, collect):
    """Compares the teacher, under these strategies, on questions whose answer is Peru."""

    def run(strategies, questions=("q",), **settings):
        held_out = write_lines(tmp_path / "eval.jsonl", [{"question": one, "answer": "Peru"} for one in questions])
        exemplars = write_lines(tmp_path / "exemplars.jsonl", [EXEMPLAR])
        given = {"env.eval_tasks": held_out, "env.exemplars": exemplars, "collect.teacher_tasks": 0}
        collect(
            TOOLS, [{"question": "other", "answer": "1"}], given | {"agent": {"max_steps": 3, "votes": 5}} | settings
        )
        return reactune.compare(tmp_path / "run", arms=[f"{TEACHER}+{one}" for one in strategies], quiet=True)

    return run


def scripted(thinking, acting):
    """Each question's replies in turn: to the chain-of-thought prompt, and to the others."""
    turns = defaultdict(count)

    def respond(request):
        texts = [turn["content"] for turn in request["messages"]]
        question = [text for text in texts if text.startswith("Question: ")][-1].removeprefix("Question: ")
        thinks = "step by step" in texts[0]
        replies = (thinking if thinks else acting)[question]
        return completion(replies[next(turns[question, thinks]) % len(replies)])

    return respond


@pytest.mark.parametrize(
    ("strategy", "replies"),
    [
        ("standard", ["Action: finish[Norway]"]),
        ("cot", ["Thought: I look it up. So Norway.\nAnswer: Norway"]),
        ("act", ["Action: find[oslo]", "Action: finish[Norway]"]),
        ("react", ["Thought: I look it up.\nAction: find[oslo]", "Thought: So Norway.\nAction: finish[Norway]"]),
        (
            "react-im",
            [
                "Thought: Goal: Where is Oslo? Subgoal: use find.\nAction: find[oslo]",
                "Thought: Goal: Where is Oslo? Subgoal: give the answer.\nAction: finish[Norway]",
            ],
        ),
    ],
)
def test_each_method_cuts_its_exemplars_from_the_react_ones(compare, server, strategy, replies):
    compare([strategy])
    system, *shown = server.requests[0]["messages"]
    assert [turn["content"] for turn in shown if turn["role"] == "assistant"] == replies
    assert ("find[" in system["content"]) == (len(replies) > 1)
    assert ("Thought:" in system["content"]) == ("Thought:" in replies[0])


def test_the_back_offs_follow_the_papers_rules_and_share_one_set_of_samples(compare, server, tmp_path):
    votes = {"sure": ["Chile", "peru", "Peru.", "Chile", "Peru"], "split": ["Chile", "Peru", "Cuba", "Peru", "Laos"]}
    thinking = {question: [f"Thought: t\nAnswer: {vote}" for vote in given] for question, given in votes.items()}
    server.respond = scripted(thinking, {"sure": ["Action: find[x]"], "split": ["Action: finish[Mali]"]})
    report = compare(["react-then-cot-sc", "cot-sc-then-react", "cot-sc", "react"], votes)

    def answers(strategy):
        episodes = read_lines(tmp_path / "run" / "eval" / f"{TEACHER}+{strategy}.jsonl")
        return {one["question"]: one["answer"] for one in episodes}

    assert answers("cot-sc") == {"sure": "peru", "split": "Peru"}
    assert answers("cot-sc-then-react") == answers("react-then-cot-sc") == {"sure": "peru", "split": "Mali"}
    samples = [request for request in server.requests if request["temperature"]]
    assert [request["temperature"] for request in samples] == [0.7] * 10
    assert len({request["seed"] for request in samples}) == 10
    # Each arm is charged for the samples that it would have drawn.
    assert report.arms[f"{TEACHER}+cot-sc-then-react"].tokens == 15 * (5 + 5 + 1) / 2
    assert report.by_votes == {
        f"{TEACHER}+cot-sc": [0, 0, 0.5, 0.5, 1],
        f"{TEACHER}+cot-sc-then-react": [0, 0, 0.5, 0.5, 0.5],
        f"{TEACHER}+react-then-cot-sc": [0, 0, 0.5, 0, 0.5],
    }
    assert f"{TEACHER}+react-then-cot-sc: 50.0%" in (tmp_path / "run" / "report.html").read_text()


def test_a_back_off_draws_its_own_samples_without_the_tools_history(compare, server):
    server.respond = scripted({"q": ["No idea", "Answer: Peru"]}, {"q": ["Action: find[x]"]})
    assert compare(["react-then-cot-sc"]).arms[f"{TEACHER}+react-then-cot-sc"].successes == 1
    assert [len(request["messages"]) for request in server.requests[3:]] == [4] * 5


def test_an_outage_during_a_vote_is_an_error_and_not_an_answer(compare, server):
    server.script(completion("Answer: Peru"), refusal(500, "down"))
    with pytest.raises(reactune.ReactuneError, match="1 episode ended in an error"):
        compare(["cot-sc"])


def test_the_report_sorts_failures_and_counts_grounded_answers(compare, server, tmp_path, page):
    acting = {
        "right": ["Action: find[lima]", "Action: finish[Peru]"],
        "no answer": ["Action: find[lima]", "Action: finish[]"],
        "loop": ["Action: find[x]"],
        "invalid action": ["Action: fly[x]"],
        "empty search": ["Action: find[x]", "Action: finish[Chile]"],
        "wrong despite the evidence": ["Action: find[lima]", "Action: finish[Lima]"],
        "other wrong answer": ["Action: finish[Chile]"],
    }
    server.respond = scripted(dict.fromkeys(acting, ("Answer: Peru",)), acting)
    report = compare(["react", "cot-sc"], acting)
    react, voted = report.arms[f"{TEACHER}+react"], report.arms[f"{TEACHER}+cot-sc"]
    assert react.failures == dict.fromkeys(list(acting)[1:], 1)
    assert [(arm.grounded.successes, arm.grounded.n) for arm in (react, voted)] == [(2, 4), (0, 7)]
    page.goto((tmp_path / "run" / "report.html").as_uri())
    assert "Wrong despite the evidence" in page.inner_text("#failures")
    assert [len(line.get_attribute("points").split()) for line in page.locator("#votes polyline").all()] == [5] * 3


def test_an_invalid_action_explains_a_wrong_answer_unless_it_was_mended(compare, server):
    acting = {
        "answered at once": ["Action: fly[x]", "Action: finish[Chile]"],
        "mended": ["Action: fly[x]", "Action: find[x]", "Action: finish[Chile]"],
    }
    server.respond = scripted({}, acting)
    [arm] = compare(["react"], acting).arms.values()
    assert arm.failures == {"invalid action": 1, "empty search": 1}


def test_a_vote_that_did_not_fit_the_context_is_not_taken_over(compare, server):
    server.script(refusal(400, "context length exceeded"))
    arms = compare(["cot-sc", "cot-sc-then-react", "react-then-cot-sc"]).arms
    assert [arm.stop_reasons for arm in arms.values()] == [{"context_full": 1}] * 3


@pytest.mark.parametrize("strategy", ["standard", "cot", "cot-sc"])
def test_episodes_without_tools_stay_current_and_teach_no_acting(collect, tmp_path, capsys, strategy):
    collect(settings={"agent": {"strategy": strategy, "votes": 2}, "env.eval_share": 0, "train.mix": ["react"]})
    reactune.filter(tmp_path / "run")
    assert "Warning" not in "".join(capsys.readouterr())
    [chat] = read_lines(reactune.export(tmp_path / "run", to="messages"))
    assert "echo" not in chat["messages"][0]["content"]


def test_a_variant_whose_source_is_never_collected_is_refused_at_once(tmp_path):
    with pytest.raises(reactune.InputError, match="collects no such episode"):
        reactune.run(DESK, out=tmp_path, settings={"variants.cloning.source": "guide"}, quiet=True)


def test_a_mistyped_strategy_is_suggested(compare):
    with pytest.raises(reactune.InputError, match="Did you mean 'cot-sc'"):
        compare(["cotsc"])


@pytest.mark.slow
def test_one_student_learns_a_mix_and_runs_under_each_method(guided_run):
    settings = {"train.mix": ["act", "cot-sc", "standard"], "agent.votes": 2}
    reactune.train(guided_run, settings=settings, quiet=True)
    student = json.loads((guided_run / "adapter" / "reactune.json").read_text())
    assert student["training"]["rows"] == 4 * student["training"]["episodes_by_source"]["guide"]
    assert len({student["system_prompt"], *student["other_prompts"].values()}) == 4

    report = reactune.compare(guided_run, arms=["student-tuned+cot-sc", "student-tuned+react-im"], quiet=True)
    assert {len(one["votes"]) for one in read_lines(guided_run / "eval" / "student-tuned+cot-sc.jsonl")} == {2}
    assert report.warnings == [
        "student-tuned+react-im is prompted for react-im, which it never learnt. Add that to train.mix."
    ]
    chats = read_lines(reactune.export(guided_run, to="messages"))
    assert sum("\nAnswer: " in chat["messages"][-1]["content"] for chat in chats) == len(chats) / 4


def test_the_imitation_baseline_learns_only_the_guides_actions(guided_run):
    reactune.filter(guided_run, quiet=True)
    first, *rest = read_lines(guided_run / "kept.jsonl")
    write_lines(guided_run / "kept.jsonl", [first | {"source": "teacher"}, *rest])
    cloning = {"variants": {"cloning": {"strategy": "act", "source": "guide"}}}
    place = reactune.train(guided_run, name="cloning", settings=cloning, quiet=True)
    assert json.loads((place / "reactune.json").read_text())["training"]["episodes_by_source"] == {"guide": len(rest)}


@pytest.mark.parametrize(
    ("reply", "cut_off", "answer"),
    [
        ("Thought: a\nAnswer: Peru\nQuestion: next\nAnswer: Chile", False, "Peru"),
        ("So it is Peru. Answer: Peru", False, "Peru"),
        ("The answer: I must think.\n**Final answer:** **Peru**\nI hope that helps", True, "Peru"),
        ("Answer:REFUTES", False, "REFUTES"),
        ("Thought: a\nAction: finish[Peru]", False, "Peru"),
        ("Thought: a\nAnswer: Pe", True, None),
        ("Thought: a\nAction: search[Peru]", False, None),
        ("Thought: a\nQuestion: next\nAnswer: Chile", False, None),
    ],
)
def test_a_chain_of_thought_ends_at_its_answer_line(reply, cut_off, answer):
    step = AnswerFormat().parse(reply, cut_off=cut_off)
    assert (step.input, step.invalid) == (answer, answer is None)


WORDS = st.text("abc1 .,[]", min_size=1).map(str.strip).filter(bool)


@given(WORDS, WORDS, st.text())
def test_a_chain_survives_the_round_trip_whatever_follows(thought, answer, noise):
    form = AnswerFormat()
    reply = form.render_reply(Step(thought=thought, tool="finish", input=answer))
    step = form.parse(f"{reply}\n{noise}")
    assert (step.thought, step.input) == (thought, answer)
    assert form.is_complete(f"{reply}\n") and not form.is_complete(reply)


def test_samples_without_an_answer_count_against_confidence():
    assert majority([None, None, "The Nile", "nile"]) == ("The Nile", 2)
    assert [is_confident(votes) for votes in (["a", None], ["a", None, None], [None])] == [True, False, False]
