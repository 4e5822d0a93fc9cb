"""Calls that are written as text, and text that only looks like them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.logs.files import read_log
from tests.support import chat, write_lines

INVENTED = "Thought: I refund it.\nAction: refund[7]\nObservation: Refunded.\nAction: finish[Done.]"
NATIVE = chat("Where?", ("find", {}, "here"), "Here.")
TOOLS = [{"name": "refund"}]
TAUGHT = "Write a Thought, and then Action: tool[input]."


def as_request(record):
    *asked, said = record["messages"]
    return {"request": record | {"messages": asked}, "response": {"choices": [{"message": said}]}}


def steps(tmp_path, *records):
    """Of the first record."""
    first, *_ = read_log(write_lines(tmp_path / "log.jsonl", records))
    return [(step.tool, step.input, step.observation) for step in first.steps]


@pytest.mark.parametrize(
    ("turns", "laid_out", "others"),
    [
        (["Refund 7.", INVENTED], as_request, []),
        (["Refund 7.", INVENTED, "Thanks.", "Bye."], as_request, []),
        (["Refund 7.", INVENTED], dict, [NATIVE]),
        (["Refund 7.", INVENTED], lambda record: as_request(record | {"tools": TOOLS}), []),
        (["What is ReAct?", f"It goes like this:\n{INVENTED}"], dict, []),
        (["No light.", "Try this.\nAction: restart\nObservation: the light turns green"], dict, []),
        (["No light.", "Please restart it.", "Observation: it is still dark", "Then call us."], dict, []),
        (["No light.", "Please restart it.", "Observation: it is still dark", "Then call us."], dict, [NATIVE]),
        (
            ["No light.", "Action: restart", "Observation: dark", "Call us."],
            lambda one: one | {"tools": TOOLS},
            [NATIVE],
        ),
        (["Sum it up.", "Request: refund\nAnswer: granted"], dict, []),
        (
            [
                "List them.",
                "Like so:\n```bash\nls\n```",
                "Thanks, and hidden ones?",
                "```bash\nls -a\n```",
                "Thanks!",
                "Bye.",
            ],
            dict,
            [],
        ),
    ],
)
def test_words_that_look_like_calls_stay_words(tmp_path, turns, laid_out, others):
    replies, answers = turns[1::2], [*turns[2::2], None]
    said = [("finish", reply, answer) for reply, answer in zip(replies, answers, strict=True)]
    assert steps(tmp_path, laid_out(chat(*turns)), *others) == said


LINES = [
    "Thought: t",
    "Action: refund[7]",
    "Action: refund",
    "Action Input: {}",
    "Observation: o",
    "Answer: a",
    "PAUSE",
]


@given(st.lists(st.lists(st.sampled_from(LINES), min_size=1, max_size=5).map("\n".join), min_size=2, max_size=2))
def test_no_words_of_a_first_request_or_its_response_make_a_call(tmp_path_factory, texts):
    assert steps(tmp_path_factory.getbasetemp(), as_request(chat(*texts))) == [("finish", texts[1], None)]


ASKED = ["Refund 7.", "Thought: I refund it.\nAction: refund[7]"]
ANSWERED = [*ASKED, "Observation: Refunded.", "Thought: So.\nAction: finish[Done.]"]


@pytest.mark.parametrize(
    "records",
    [
        [chat(*ANSWERED), NATIVE],
        [as_request(chat(*ANSWERED, tools=TOOLS))],
        [chat("Refund 7.", INVENTED)],
        [chat("Refund 7.", INVENTED, system=TAUGHT), NATIVE],
        [as_request(chat("Refund 7.", INVENTED.replace("Refunded.", "Made up."), *ANSWERED[2:]))],
    ],
)
def test_a_call_in_text_that_was_answered_is_read(tmp_path, records):
    assert steps(tmp_path, *records) == [("refund", "7", "Refunded."), ("finish", "Done.", None)]


@pytest.mark.parametrize(
    "records",
    [
        [as_request(chat("Refund 7.", INVENTED, system=TAUGHT))],
        [as_request(chat(*ASKED)), as_request(chat(*ANSWERED))],
    ],
)
def test_a_react_agents_response_ends_at_its_action(tmp_path, records):
    assert steps(tmp_path, *records) == [("refund", "7", None)]


def test_a_users_observation_after_an_answer_is_their_next_message(tmp_path):
    read = steps(tmp_path, chat(*ANSWERED, "Observation: no money came", "Action: finish[Wait a day.]"))
    assert read[1:] == [("finish", "Done.", "Observation: no money came"), ("finish", "Wait a day.", None)]


@given(st.lists(st.text("ab \n:$", min_size=1), min_size=3, max_size=4), st.sampled_from(["<output>", "OUTPUT:"]))
def test_a_harness_runs_each_command_as_it_was_written(tmp_path_factory, commands, opening):
    turns = [turn for one in commands for turn in (f"I go on.\n```bash\n{one}\n```", f"{opening} ok")]
    read = steps(tmp_path_factory.getbasetemp(), chat("Tidy up.", *turns[:-1]))
    results = [*turns[1:-1:2], None]
    assert read == [("bash", {"command": one}, result) for one, result in zip(commands, results, strict=True)]
