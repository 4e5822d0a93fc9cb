import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.benchmarks.multiwoz.env import MultiwozConfig, MultiwozEnv
from reactune.benchmarks.multiwoz.states import SLOTS, read_request, write_request
from tests.support import play

HOTEL = {
    "semi": {"area": "centre", "type": "hotel|guesthouse", "name": "not mentioned"},
    "book": {"booked": [{"name": "x"}], "people": "2", "day": "monday", "stay": "3"},
}
TRAIN = {"semi": {"leaveAt": "09:15", "day": ""}, "book": {"booked": []}}
LOG = [
    {"text": "A train , please .", "metadata": {}},
    {"text": "When ?", "metadata": {"train": TRAIN, "hospital": {"semi": {"department": "x"}}}},
    {"text": "And a room.", "metadata": {}},
    {"text": "Done.", "metadata": {"hotel": HOTEL, "train": TRAIN}},
]
ROWS = {
    "hotel": [{"name": "the inn", "area": "centre", "type": "guesthouse", "price": {"single": "5"}}],
    "train": [{"trainID": "T1", "leaveAt": "08:00"}, {"trainID": "T2", "leaveAt": "10:00"}],
}


@pytest.fixture(params=["txt", "json"], ids=["2.1", "2.4"])
def official(tmp_path, request):
    (tmp_path / "data.json").write_text(json.dumps({f"{name}.json": {"goal": {}, "log": LOG} for name in "ABC"}))
    for split, name in ("val", "B"), ("test", "C"):
        (tmp_path / f"{split}ListFile.{request.param}").write_text(f"{name}.json\n")
    for domain in "hotel", "train", "restaurant", "attraction":
        (tmp_path / f"{domain}_db.json").write_text(json.dumps(ROWS.get(domain, [{"name": "x"}])))
    return MultiwozEnv(MultiwozConfig(folder=tmp_path), 0)


def test_a_task_holds_what_was_said_and_no_state(official):
    assert {task.id for task in official.tasks.collect} == {"A-1", "A-2"}
    task = max(official.tasks.held_out, key=lambda task: task.id)
    assert (task.id, task.shown) == ("C-2", ["User: A train, please.\nDesk: When?\nUser: And a room.", []])


BOOKING = ("book", "Hotel, area=Center, type=guest house, people=2, day=monday, stay=3")


@pytest.mark.parametrize(
    ("calls", "success"),
    [
        ([("find", "train: leaveAt=9:15"), BOOKING], True),
        ([("find", "train: leaveat=10:00"), BOOKING, ("find", "train: leaveat=09:15")], True),
        ([BOOKING], False),
        ([("find", "train: leaveat=09:15; day=monday"), BOOKING], False),
        ([("find", "train: leaveat=09:15"), BOOKING, ("find", "taxi: departure=x")], False),
    ],
)
def test_success_needs_every_slot_and_no_other(official, calls, success):
    task = max(official.tasks.held_out, key=lambda task: task.id)
    assert play(official, task, calls).success == success


def test_a_slot_that_is_misspelt_never_becomes_part_of_a_value():
    with pytest.raises(ValueError, match="pricerange"):
        read_request("hotel: area=north; price range=cheap")


def test_the_tools_search_and_book(official):
    calls = [("find", "train: leaveat=9:15"), ("book", "hotel: people=2"), BOOKING, ("find", "hotel: area=east")]
    steps = play(official, official.tasks.held_out[0], [*calls, ("find", "hotel: colour=red")]).steps
    assert [step.observation.partition(", ref")[0] for step in steps[:4]] == [
        *("1 found, such as T2 at 10:00.", "To book I still need: day, stay.", "Booked the inn", "No match.")
    ]
    assert steps[4].invalid and "pricerange" in steps[4].observation


VALUES = st.text("ab1:', ", min_size=1).map(lambda text: " ".join(text.strip(", ").split())).filter(bool)


@given(st.sampled_from(list(SLOTS)), st.data())
def test_a_request_survives_the_round_trip(domain, data):
    values = data.draw(st.dictionaries(st.sampled_from(SLOTS[domain]), VALUES))
    assert read_request(write_request(domain, values)) == (domain, values)


def test_on_real_dialogues_the_guide_reaches_the_label(real_data):
    env = MultiwozEnv(MultiwozConfig(eval_tasks=None), 0)
    assert (len(env.tasks.collect), len(env.tasks.held_out)) == (8780 / 2, 4354 / 2)
    assert all(play(env, task, max_steps=6).success for task in env.tasks.collect[:200])
    assert {step.input.partition(":")[0] for one in env.exemplars for step in one.steps[:-1]} >= {"hotel", "train"}
