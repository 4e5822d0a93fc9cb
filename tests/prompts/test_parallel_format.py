"""Several calls in one turn of text."""

from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.core.messages import Reply
from reactune.core.records import Step
from reactune.models.template import ChatTemplate
from reactune.prompts.formats import FORMATS
from reactune.run import Run
from reactune.student.rows import episode_rows
from reactune.student.setup import student_agent
from tests.support import tool_call, write_lines

FORM = FORMATS["parallel"]
TEXT = st.lists(st.sampled_from([*'ab []"\n\\', "\nAction: look[1]", "\nObservation: x"]), max_size=5).map("".join)


@given(st.lists(TEXT, min_size=1, max_size=4), st.sampled_from(["", "Both."]))
def test_a_turn_is_read_back_whole_and_is_not_ended_early(values, thought):
    steps = [
        Step(thought="" if n else thought, tool="look", input={"q": one}, parallel=bool(n))
        for n, one in enumerate(values)
    ]
    text = FORM.turn(steps, 0)[0].content
    assert FORM.read(Reply(text)) == steps
    assert not any(FORM.is_complete(text[:end]) for end in range(len(text) + 1))
    assert FORM.is_complete(f"{text}\nObservation:")


def test_only_whole_calls_that_follow_a_call_count():
    def inputs(text, cut_off=False):
        return [step.input for step in FORM.read(Reply(text, cut_off))]

    assert inputs("Action: look[1]\nAction: look[2", cut_off=True) == ["1"]
    assert inputs("Action: look[1]\nObservation: x\nAction: look[2]") == ["1"]
    assert inputs("Action: look[1]\nAction: finish[x]") == ["1"]
    assert inputs("Action: finish[x]\nAction: look[1]") == ["x"]


def test_a_log_with_parallel_calls_is_learnt_as_one_turn(tmp_path, tokenizer):
    calls = [tool_call("look", name, order=name) for name in "ab"]
    messages = [
        {"role": "user", "content": "Where are a and b?"},
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": name, "content": "late"} for name in "ab"),
        {"role": "assistant", "content": "Both are late."},
    ]
    log = write_lines(tmp_path / "log.jsonl", [{"messages": messages, "success": True, "split": "train"}])
    [episode] = reactune.import_log(log, out=tmp_path / "run", quiet=True)
    with Run.reopen(tmp_path / "run", None, quiet=True) as run:
        rows = episode_rows(episode, student_agent(run.config, run.env, None)[0], ChatTemplate(tokenizer))
    trained = tokenizer.decode([label for label in rows.rows[0].labels if label >= 0])
    assert rows.turns == 2 and trained.startswith('Action: look[order="a"]\nAction: look[order="b"]<|im_end|>')
