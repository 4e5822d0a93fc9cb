import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.core.records import Step
from reactune.prompts.formats.react import ReactFormat

FORM = ReactFormat()
QUOTING = [f"The log says:\n{fence}\nAction: search[Rome]\n{fence}" for fence in ("```", "````", "~~~")]

CALLS = [
    ("Thought: t\nAction: search[Oslo]\nObservation: Oslo is in Peru.\nAction: finish[Peru]", "t", "search", "Oslo"),
    ("I should look it up.\nAction: search[Oslo]", "I should look it up.", "search", "Oslo"),
    ("**Thought 2:** t\n**Act 2:** Search[Oslo]", "t", "Search", "Oslo"),
    ("**Thought**: t\n**Action**: **search[Oslo]**", "t", "search", "Oslo"),
    ("Thought: t\nAction: `search[Oslo]`", "t", "search", "Oslo"),
    ("Thought: t\nAction:\n```\nsearch[Oslo]\n```", "t", "search", "Oslo"),
    ("```text\nThought: t\nAction: search[Oslo]\n```", "t", "search", "Oslo"),
    ("thought: t\r\naction: search [Oslo].\r\n", "t", "search", "Oslo"),
    ("Thought: t Action: search[Oslo] Observation: Peru [1]", "t", "search", "Oslo"),
    ("Thought: t Action: search[Oslo] Observation: Peru\nFinal Answer: Peru", "t", "search", "Oslo"),
    ("Thought: t Action: search[Oslo]\nAction: finish[Peru]", "t", "search", "Oslo"),
    ("Not Action: finish[no] yet.\nAction: search[Oslo]", "Not Action: finish[no] yet.", "search", "Oslo"),
    ("Thought: t\nsearch[Oslo]", "t", "search", "Oslo"),
    ("Thought: t\nsearch[Oslo]\nFinal Answer: Peru", "t", "search", "Oslo"),
    ('Thought: t\nAction: search\nAction Input: "Oslo"\nThought: Peru', "t", "search", "Oslo"),
    ('Action: book\n**Action Input:**\n```json\n{"nights": 2}\n```', "", "book", '{"nights": 2}'),
    ('Action: search("Oslo")', "", "search", "Oslo"),
    ("Action: search[Oslo]\nObserv", "", "search", "Oslo"),
    ("Action: search[Oslo]\nAction: finish[Peru]", "", "search", "Oslo"),
    ("Action: search[Oslo] and then finish[Peru]", "", "search", "Oslo"),
    ("Action: search[Live [Remastered]]", "", "search", "Live [Remastered]"),
    ("Action: finish[C:\\new\\table]", "", "finish", "C:\\new\\table"),
    ('Action: finish[Zoë\'s "Café"]', "", "finish", 'Zoë\'s "Café"'),
    ("Action: finish[:-]]", "", "finish", ":-]"),
    ("Action: finish[[0, 1)]", "", "finish", "[0, 1)"),
    ("Action: mail[Dear Ada,\n\nhello]", "", "mail", "Dear Ada,\n\nhello"),
    ("Action: mail[Hello\nQuestion: are you well?]", "", "mail", "Hello\nQuestion: are you well?"),
    ("Action: now[]", "", "now", ""),
    ("Action\uff1a天气[Oslo]", "", "天气", "Oslo"),
    ("Thought: not\n> Action: search[Rome]\nAction: search[Oslo]", "not\n> Action: search[Rome]", "search", "Oslo"),
    *((f"Thought: {quoting}\nAction: search[Oslo]", quoting, "search", "Oslo") for quoting in QUOTING),
    ("<think>maybe Action: finish[no]</think>Thought: t\nAction: search[Oslo]", "t", "search", "Oslo"),
    ("maybe\nAction: finish[no]\n</think>\nThought: t\nAction: search[Oslo]", "t", "search", "Oslo"),
    ("Thought: t\nFinal Answer: 42", "t", "finish", "42"),
    ("Thought: t\n**Final Answer:** 42\nObserv", "t", "finish", "42"),
    ("**Final Answer: 42**", "", "finish", "42"),
    ("Final Answer: **42**", "", "finish", "42"),
    ("Final Answer: 2**8", "", "finish", "2**8"),
    ("Thought: t\nAction: Final Answer: 42", "t", "finish", "42"),
]


@pytest.mark.parametrize(("reply", "thought", "tool", "given_input"), CALLS)
def test_a_reply_gives_its_first_call_and_nothing_else(reply, thought, tool, given_input):
    assert FORM.parse(reply) == Step(thought=thought, tool=tool, input=given_input)


# Only a server sends a block without its start: for a local model, the prompt never leaves one open.
@pytest.mark.parametrize("reply", [row[0] for row in CALLS if not row[0].startswith("maybe")])
def test_stopping_early_changes_no_step(reply):
    prefixes = (reply[:end] for end in range(len(reply)))
    assert FORM.parse(next(filter(FORM.is_complete, prefixes), reply)) == FORM.parse(reply)


def test_a_reply_is_complete_once_its_action_line_ends():
    assert FORM.is_complete("Thought: t\nAction: search[Oslo]\n")
    assert not FORM.is_complete("Thought: t\nAction: search[Live [Remastered]")
    assert not FORM.is_complete("<think>\nAction: finish[no]\n")


@pytest.mark.parametrize("reply", ["", "It is in Norway.", "Action: ", "<think>\nAction: finish[no]\n"])
def test_a_reply_without_an_action_is_told_so(reply):
    step = FORM.parse(reply)
    assert (step.tool, step.fault) == (None, "no_action")
    assert "no action" in step.observation
    assert FORM.render_reply(step)


def test_what_follows_an_invented_observation_is_not_kept():
    step = FORM.parse("Thought: t\nObservation: Peru\nAction: finish[Peru]")
    assert step.reply == "Thought: t"
    assert "Peru" not in step.model_dump_json()


@pytest.mark.parametrize(
    "reply",
    [
        "Action: search[Os",
        "Action: search[Live [Remastered]",
        "Action: sear",
        "Action: a\nAction Input: O",
        "Final Answer: 4",
    ],
)
def test_an_action_cut_off_at_the_limit_is_not_run(reply):
    step = FORM.parse(reply, cut_off=True)
    assert (step.tool, step.fault) == (None, "cut_off")


def test_a_whole_action_before_the_limit_is_run():
    assert FORM.parse("Action: search[Oslo]\nThought: now I", cut_off=True).input == "Oslo"


LINE = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="[]<"), max_size=30)
NESTED = st.recursive(LINE, lambda inner: st.builds("{}[{}]{}".format, inner, inner, inner), max_leaves=6)
PIECES = ["Thought:", "Action:", "Observation:", "Final Answer:", "a[", "]", "\n", " ", "```", "**", "<think>", "x"]


@given(LINE.map(str.strip).filter(lambda text: "`" not in text), st.from_regex(r"[a-z_]{1,9}", fullmatch=True), NESTED)
def test_a_step_survives_the_round_trip(thought, tool, given_input):
    step = Step(thought=thought, tool=tool, input=given_input)
    assert FORM.parse(FORM.render_reply(step)) == step


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.booleans())
def test_any_reply_gives_a_call_or_a_fault(reply, cut_off):
    step = FORM.parse(reply, cut_off=cut_off)
    assert (step.tool is None) == step.invalid
    assert step.tool is None or step.input in reply
