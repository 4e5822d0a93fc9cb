"""Money: what responses say that they used, what that costs, and what `assess` makes of a log."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.cascade.assessment import looks_like_a_read
from reactune.cascade.bill import Request, charges_left, cost_of
from reactune.cascade.policy import Threshold
from reactune.cascade.replayed import Proposal, ReplayedChat
from reactune.config.schema import TeacherConfig
from reactune.core.records import Charge, Episode, Step
from reactune.models.api.prices import Prices, prices_of
from reactune.providers.charges import read_charge, write_charge
from tests.support import chat, command, completion, read_lines, tool_call, write_lines

USED = Charge(model="m", prompt_tokens=100, cached_tokens=60, completion_tokens=9)
CACHED = {"cached_tokens": 60}
RESPONSES = [
    [{"model": "m", "usage": {"prompt_tokens": "100", "completion_tokens": 9.0, "prompt_tokens_details": CACHED}}],
    [{"model": "m", "usage": {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": CACHED}}],
    [
        {"model": "m", "usage": None},
        {"usage": {"prompt_tokens": 100, "total_tokens": 109, "prompt_cache_hit_tokens": 60}},
    ],
    [{"response": {"model": "m", "usage": {"input_tokens": 100, "output_tokens": 9, "input_tokens_details": CACHED}}}],
    [
        {"message": {"model": "m", "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}}},
        {"usage": {"output_tokens": 9}},
    ],
    [
        {
            "modelVersion": "m",
            "usageMetadata": {
                "promptTokenCount": 100,
                "cachedContentTokenCount": 60,
                "candidatesTokenCount": 4,
                "thoughtsTokenCount": 5,
            },
        }
    ],
]


@pytest.mark.parametrize("events", RESPONSES)
def test_every_providers_usage_reads_the_same(events):
    assert read_charge(events) == USED


@given(st.integers(1, 10**6), st.integers(0, 10**6), st.integers(0, 10**6), st.integers(0, 10**5))
def test_a_recorded_charge_is_read_back(fresh, cached, written, output):
    counts = {"cached_tokens": cached, "cache_write_tokens": written, "completion_tokens": output}
    charge = Charge(model="m", prompt_tokens=fresh + cached + written, **counts)
    assert read_charge([write_charge(charge)]) == charge


KEYS = st.sampled_from(["usage", "model", "message", "prompt_tokens", "cached_tokens", "prompt_tokens_details"])
ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(KEYS, ANYTHING), max_size=3))
def test_odd_usage_never_costs_less_than_nothing(events):
    charge = read_charge(events)
    assert not charge or PRICES.cost(charge) >= 0


def test_prices_are_listed_unless_given():
    listed = prices_of(TeacherConfig(), "claude-sonnet-4-5")
    assert listed.cached_input < listed.input < listed.cache_write < listed.output and listed.is_money
    own = prices_of(TeacherConfig(input_price=1, output_price=2, cached_input_price=0.1), "gpt-4o")
    assert own.cost(USED) == pytest.approx((40 + 6 + 18) / 1e6)
    as_listed = prices_of(TeacherConfig(), "gpt-4o").cost(USED)
    assert prices_of(TeacherConfig(input_price=2.5, output_price=10), "gpt-4o").cost(USED) == pytest.approx(as_listed)
    assert prices_of(TeacherConfig(cached_input_price=0), "gpt-4o").cost(USED) == pytest.approx((100 + 90) / 1e6)
    assert not prices_of(TeacherConfig(), "a-model-of-our-own").is_money
    assert not prices_of(TeacherConfig(model="gpt-4o")).is_money  # it has no URL, so it runs here


PRICES = Prices(1e6, 0, 1e5, 1e6, "")


def requests(steps, *, cached):
    def charge(place):
        return Charge(prompt_tokens=100 * (place + 1), cached_tokens=100 * place * cached)

    return [Request(place, [step], charge(place), PRICES, False) for place, step in enumerate(steps)]


def test_a_saved_request_saves_only_its_cached_price_and_a_wasted_read_costs_in_every_later_one():
    plain, cached = (requests([Step()] * 3, cached=is_cached) for is_cached in (False, True))
    assert [cost_of(charges_left(one, [], {})) for one in (plain, cached)] == [600, 330]
    assert [cost_of(charges_left(one, [1], {})) for one in (plain, cached)] == [400, 310]
    assert [cost_of(charges_left(one, [], {1: 50})) for one in (plain, cached)] == [700, 385]


@pytest.mark.parametrize(
    ("read", "saved", "wasted"), [("a", {0}, {}), ("b", {1}, {}), ("c", set(), {0: 7}), ("d", set(), {0: 7})]
)
def test_a_read_saves_a_call_that_the_log_makes_before_its_next_reply(read, saved, wasted):
    steps = [Step(tool="finish" if name == "-" else "look", input=name) for name in "ab-c"]
    logged = Episode(task_id="", source="import", question="", steps=steps)
    replayed = ReplayedChat(logged, requests(steps, cached=False), frozenset(["look"]), {"look": 7}, steps)
    replayed.proposals[0] = Proposal([Step(tool="look", input=read, confidence=1)], "look", True, True)
    outcome = replayed.under(Threshold(0.5))
    assert (outcome.saved, outcome.wasted) == (saved, wasted)


def test_a_name_proposes_a_read():
    reads = ["get_order", "searchFlights", "crm.find_customer", "mcp__db__list-tables", "total_visits_count"]
    writes = ["refund", "get_or_create_user", "check_in", "listen", "update_list", "获取"]
    assert list(filter(looks_like_a_read, reads + writes)) == reads


@pytest.mark.parametrize("kind", ["otel_genai", "openinference", "langfuse", "langsmith"])
def test_a_traces_usage_is_read(real_data, tmp_path, kind):
    episodes = reactune.import_log(real_data / "traces" / kind, out=tmp_path / "run", quiet=True)
    charges = [step.charge for one in episodes for step in one.steps if step.charge]
    assert charges and all(one.model and one.prompt_tokens and one.completion_tokens for one in charges)


def exchanges(order):
    asked = [{"role": "user", "content": f"Refund order {order}"}]
    calls = [tool_call("get_order", f"a{order}", order=order), tool_call("refund", f"b{order}", cents=7 * order)]
    for place, call in enumerate([*calls, None]):
        body = completion("Done.")[1] if not call else completion(None, "tool_calls", tool_calls=[call])[1]
        usage = {
            "prompt_tokens": 1000,
            "completion_tokens": 100,
            "prompt_tokens_details": {"cached_tokens": 400 * place},
        }
        yield {"request": {"messages": list(asked)}, "response": body | {"model": "gpt-4o", "usage": usage}}
        if call:
            asked += [body["choices"][0]["message"], {"role": "tool", "tool_call_id": call["id"], "content": "ok"}]


def test_assess_gives_the_bill_by_route_and_what_is_missing_and_keeps_nothing(tmp_path, tiny_model):
    log = write_lines(tmp_path / "log.jsonl", (one for order in range(100, 120) for one in exchanges(order)))
    found = reactune.assess(log, settings={"student.model": str(tiny_model)}, quiet=True)
    assert found.bill == pytest.approx(20 * (0.0035 + 0.003 + 0.0025))
    assert [(one.route, one.kind, one.copied) for one in found.routes] == [
        ("get_order", "read", 1),
        ("refund", "write", 0),
        ("finish", "reply", None),
    ]
    assert (found.most_by_reads.calls, found.most.calls) == pytest.approx((0.3, 0.6))
    assert [line[:8] for line in found.missing] == ["Outcomes", "Examples", "Held-out"]
    assert found.training_minutes > 0 and list(tmp_path.iterdir()) == [log]


@pytest.mark.slow
def test_assess_prints_the_setting_and_needs_no_student(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", (one for order in range(100, 105) for one in exchanges(order)))
    reactune.import_log(log, out=tmp_path / "run", quiet=True)
    printed = command("assess", tmp_path / "run", "--set", f"student.model={tmp_path / 'none'}")
    assert printed.stdout.endswith("env.read_only: [get_order]\n") and "The time to train" in printed.stdout
    with pytest.raises(reactune.InputError, match="Did you mean 'get_order'"):
        reactune.assess(tmp_path / "run", settings={"env.read_only": ["get_ordre"]}, quiet=True)
    assert "get_ordre" not in (tmp_path / "run/config.yaml").read_text()


def test_the_early_reads_of_a_failed_conversation_are_learnt_once_they_are_marked(tmp_path):
    steps = [("look", {"order": 101}, "late"), ("refund", {"order": 101}, "ok"), ("look", {"order": 101}, "paid")]
    rows = [
        chat("Help with 101", *steps, "Done.", success=False, split="train"),
        chat("Refund 101", *steps[1:], "Done.", success=False, split="train"),
        chat("Hello", "Hi.", success=True, split="train"),
    ]
    reactune.import_log(write_lines(tmp_path / "log.jsonl", rows), out=tmp_path / "run", quiet=True)
    assert reactune.filter(tmp_path / "run", quiet=True).kept == 1
    reactune.filter(tmp_path / "run", settings={"env.read_only": ["look"]}, quiet=True)
    with pytest.raises(reactune.InputError, match="Did you mean 'look'"):
        reactune.filter(tmp_path / "run", settings={"env.read_only": ["lok"]}, quiet=True)
    [failure] = [one for one in read_lines(tmp_path / "run/kept.jsonl") if not one["success"]]
    assert [step["trained"] for step in failure["steps"]] == [True, False, False, False]
