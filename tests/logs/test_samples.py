"""Small logs of the kinds that users have, each imported, filtered and exported under the default settings."""

from dataclasses import dataclass, field

import pytest

import reactune
from tests.support import TESTS, read_lines

LOGS = TESTS / "fixtures" / "logs"


@dataclass
class Right:
    learnt: list[str]
    """Every turn that is trained on, as often as it is."""
    outcomes: list[bool | None] = field(default_factory=lambda: [True])
    context: list[str] = field(default_factory=list)
    """The turns that have the weight 0, and are learnt nowhere."""
    shown: dict[str, list[str]] = field(default_factory=dict)
    """For a turn, some of the text that comes before it."""
    described: str = ""
    """Words of a schema, which the calls alone would not give."""
    said: str = ""
    """By `import`."""


def actions(*calls):
    return [f"Action: {call}" for call in calls]


PARCELS = {"the Mill": "red", "Flat Nine": "green", "the Forge": "grey"}
DEPTHS = {"Orwick": 12, "Selmouth": 7, "Eyot": 3, "Farholm": 20, "Quay": 5}
NO_OUTCOME = "2 turns will not be learnt: in a conversation with no outcome (2)."
SAMPLES = {
    "clock-in-system-prompt.jsonl": Right(
        [
            turn
            for place, van in PARCELS.items()
            for turn in actions(f"find_parcel[{place}]", f"eta[{van}]", "finish[It is due about 16:30.]")
        ],
        [True] * 4,
        said="3 turns will not be learnt: held out for evaluation (3).",
    ),
    "tool-changed-its-schema.jsonl": Right(
        actions("forecast[Farholm, Monday]", "forecast[Eyot, Friday]", "forecast[Orwick]")
        + actions("finish[sun]", "finish[fog]", "finish[rain]"),
        [True] * 3,
        shown={"forecast[Orwick]": ["forecast[town]"], "forecast[Eyot, Friday]": ["forecast[place, day]"]},
    ),
    "code-is-not-an-identifier.jsonl": Right(
        actions("save_page[price list, prices_2031]", "finish[saved]", "bash[sha256sum notes.txt]", "finish[9f2c11ab]")
        + actions(r'python[{"code": "top = 10\nprint(sum(k*k for k in range(1, top+1)))"}]', "finish[385]")
        + actions("sql[SELECT t1.name FROM growers t1 JOIN plots t2 ON t1.id = t2.grower]", "finish[Moss Farm]"),
        [True] * 4,
    ),
    "one-long-result.jsonl": Right(
        actions("read[manual]", "gauge[pump]", "finish[The pump is at 3 bar.]")
        + actions("gauge[boiler]", "finish[The boiler is at 2 bar.]")
    ),
    "worded-answer-dropped.jsonl": Right(
        actions("depth[Selmouth]", "finish[The water at Selmouth is 7 metres deep.]")
        + actions("depth[Orwick]", "finish[12 metres]"),
        [True] * 2,
    ),
    "error-wordings.jsonl": Right(
        actions("read_note[feeding]", "finish[syrup weekly]", "sql[SELECT count(*) FROM hives]", "finish[14]"),
        [True] * 2,
        context=actions("read_note[feed]", "sql[SELECT count(*) FROM hive]"),
    ),
    "stream-ends-in-error.jsonl": Right(
        actions("opening[Quay]", "finish[On Saturday the Quay branch closes at 13:00.]")
    ),
    "gateway-placeholders.jsonl": Right(
        actions("renew[Winter Bees]", "finish[Renewed until 3 May.]"),
        said="2 turns will not be learnt: logged without its text (2).",
    ),
    "turn-marked-not-to-train.jsonl": Right(
        actions("keys[blue]", "finish[the porter]"),
        context=actions("keys[red]"),
        said="marked in the log as not to be trained (1).",
    ),
    "commands-in-a-fence.jsonl": Right(
        [
            "Thought: I look for them first.\nAction: bash[find . -empty]",
            "Thought: One file.\nAction: bash[rm old.txt]",
            "Action: finish[I removed old.txt.]",
        ],
        shown={"bash[rm old.txt]": ["Observation: <returncode>0</returncode>\n<output>\n./old.txt"]},
    ),
    "thought-and-content-alike.jsonl": Right(["Thought: I will ask the oven.\nAction: oven[]", "Action: finish[off]"]),
    "memory-window.jsonl": Right(
        [
            turn
            for place, depth in DEPTHS.items()
            for turn in actions(f"depth[{place}]", f"finish[{place} is {depth} metres deep.]")
        ],
        [True] * 3,
        said="1 conversation, 1 of them new, with 10 agent turns.",
    ),
    "null-padded-arguments.jsonl": Right(
        actions("dim_lamp[hall, 30]", "finish[The hall lamp is at 30.]")
        + actions("set_timer[12]", "finish[The timer is running.]"),
        [True] * 2,
        shown={"dim_lamp[hall, 30]": ["dim_lamp[lamp, level]"], "set_timer[12]": ["set_timer[minutes]"]},
    ),
    "stream-calls-one-index.jsonl": Right(
        actions(
            'tide[harbour="Orwick"]\nAction: tide[harbour="Selmouth"]', "finish[Orwick at 06:12, Selmouth at 06:47.]"
        )
    ),
    "tool-name-with-spaces.jsonl": Right(
        ["Thought: I look it up.\nAction: Fare_lookup[Heron]", "Thought: I can answer.\nAction: finish[9 pounds]"]
    ),
    "item-reference.jsonl": Right(actions("trains[Hartgate, Dungate]", "finish[07:50]")),
    "prompt-and-completion.jsonl": Right(actions("boil[ethanol]", "finish[78 C]")),
    "results-file-with-simulations.json": Right(
        actions("free[tandem]", "finish[Two are free.]"),
        [True, False],
        context=actions("finish[Hello, how can I help?]"),
        shown={"free[tandem]": ["You run a bicycle hire desk."]},
        said="in a conversation that failed",
    ),
    "session-lines.jsonl": Right(actions("Bash[ls | wc -l]", "finish[Six.]"), [None], said=NO_OUTCOME),
    "action-and-observation-events.json": Right(
        ["Thought: I ask the shell.\nAction: run[date +%A]", "Action: finish[Tuesday.]"], [None], said=NO_OUTCOME
    ),
    "converse-blocks.jsonl": Right(
        actions("last_ferry[Eyot]", "finish[21:40]"),
        shown={"last_ferry[Eyot]": ["You know ferries.", "last_ferry[to]"]},
        described="Look it up.",
    ),
    "ai-sdk-span.jsonl": Right(actions("gate[front]", "finish[It is shut.]"), [None], said=NO_OUTCOME),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_teaches_its_sound_turns_once(tmp_path, capsys, name):
    right = SAMPLES[name]
    episodes = reactune.import_log(LOGS / name, out=tmp_path)
    assert right.said in " ".join(capsys.readouterr().out.split())
    assert [episode.success for episode in episodes] == right.outcomes
    assert right.described in str(episodes[0].tools)

    # A bare conversation has no outcome and no side, and is trained on only if the user asks.
    settings = {"filter.success": False, "env.eval_share": 0} if right.outcomes == [None] else {}
    reactune.filter(tmp_path, settings=settings, quiet=True)
    chats = [row["messages"] for row in read_lines(reactune.export(tmp_path, "messages"))]
    turns = [turn for chat in chats for turn in chat if turn["role"] == "assistant"]
    learnt = [turn["content"] for turn in turns if turn.get("weight") != 0]
    assert sorted(learnt) == sorted(right.learnt)
    assert {turn["content"] for turn in turns} - set(learnt) == set(right.context)

    texts = ["\n".join(turn["content"] for turn in chat) for chat in chats]
    for call, parts in right.shown.items():
        [before] = [text.partition(f"Action: {call}")[0] for text in texts if f"Action: {call}" in text]
        assert [part for part in parts if part not in before] == []
