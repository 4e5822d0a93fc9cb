"""What a student's confidence counts, when it stops early, and how its replies are compared."""

import asyncio
import math
import random

import pytest

from reactune.cascade.successors import Successors
from reactune.cascade.wording import free_wording
from reactune.core.messages import Message
from reactune.core.records import Episode, Step
from reactune.models.base import CacheHandle, Sampling
from reactune.models.conversation_caches import ConversationCaches
from reactune.models.template import ChatTemplate
from reactune.models.torch_engine.local import LocalModel
from reactune.prompts.formats import FORMATS
from reactune.prompts.prompt import Prompt
from reactune.rollout.policies.confidence import FreeWording, Rater, Rating
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.scoring.replies import same_facts
from reactune.tools.schemas import described_tool
from tests.support import tiny_network

PROMPT = Prompt("", FORMATS["react"], [described_tool({"function": {"name": name}}) for name in ("look", "refund")])
FREE = FreeWording(thoughts=True, replies=True)
CALL = [("Thought:", 1), (" Hm", 0.1), ("\nAction:", 0.9), (" look", 0.8), ("[7", 0.7), ("]", 1)]
REPLY = [("Action:", 0.9), (" finish", 0.8), ("[Sure", 0.1), ("]", 0.2)]


def written(tokens):
    return [text for text, _ in tokens], [math.log(chance) for _, chance in tokens]


@pytest.mark.parametrize(
    ("tokens", "free", "confidence"),
    [
        (CALL, FreeWording(), 0.1),
        (CALL, FREE, 0.7),
        (REPLY, FreeWording(thoughts=True), 0.1),
        (REPLY, FREE, 0.8),
        ([("Final Answer:", 0.3), (" 7", 0.2)], FREE, 0.2),
    ],
)
def test_only_free_words_are_left_out(tokens, free, confidence):
    rater = Rater(Rating(free), PROMPT, "")
    assert rater.confidence(*written(tokens), is_reply=tokens is not CALL) == pytest.approx(confidence)


@pytest.mark.parametrize(
    ("tokens", "free", "needs", "stop"),
    [
        (CALL, FREE, {"look": 0.5}, None),
        (CALL, FREE, {"look": 0.75}, (5, "low confidence")),
        (CALL, FREE, {"refund": 0.5}, (4, "closed route")),
        (CALL, FreeWording(), {"look": 0.5}, (2, "low confidence")),
        (REPLY, FREE, {"look": 0.5}, (2, "closed route")),
        (REPLY, FREE, {"finish": 0.5}, None),
    ],
)
def test_a_turn_is_given_up_at_the_token_that_settles_it(tokens, free, needs, stop):
    rater = Rater(Rating(free, lambda route: needs.get(route, math.inf)), PROMPT, "")
    verdicts = ((count, rater.hopeless(*written(tokens[:count]))) for count in range(1, len(tokens) + 1))
    assert next(((count, verdict[1]) for count, verdict in verdicts if verdict), None) == stop


@pytest.fixture
def model(tokenizer):
    return LocalModel("tiny", tiny_network(tokenizer), ChatTemplate(tokenizer))


def test_a_real_model_stops_at_once(model):
    episode = Episode(task_id="", source="student", question="Where is it?")
    [step] = asyncio.run(ModelPolicy(model, PROMPT, 50, rating=Rating(needs=lambda route: 0.99)).next_steps(episode))
    assert (step.tool, step.doubt, episode.usage.completion_tokens) == (None, "low confidence", 1)


def test_a_conversations_cache_outlives_its_request_and_changes_no_text(model, monkeypatch):
    def chat(name, turns):
        return [Message(role="user" if n % 2 == 0 else "assistant", content=f"{name} {n} " * 40) for n in range(turns)]

    async def cost(served, messages):
        before = model.engine.tokens_computed
        reply = await served.generate(messages, Sampling(3), CacheHandle())
        return reply.text, model.engine.tokens_computed - before

    async def main():
        served = ConversationCaches(model)
        await asyncio.gather(cost(served, chat("tea", 9)), cost(served, chat("rum", 9)))
        kept, fresh = await cost(served, chat("tea", 11)), await cost(model, chat("tea", 11))
        assert kept[0] == fresh[0] and kept[1] < fresh[1] / 3
        monkeypatch.setattr("reactune.models.conversation_caches._MOST_TOKENS", 10)
        await cost(served, chat("gin", 1))
        assert (await cost(served, chat("rum", 11)))[1] > fresh[1] / 2

    asyncio.run(main())


def looked_up(order, thought, reply):
    steps = [
        Step(
            thought=thought, tool="look", input=str(order), observation='{"status": "late", "item": "tea", "sum": 18}'
        ),
        Step(tool="finish", input=reply),
    ]
    return Episode(task_id="", source="import", question=f"Where is order {order}, for {order * 'A'}?", steps=steps)


def test_formulas_are_told_from_free_words():
    draw, words = random.Random(0), ["well", "so", "now", "then", "right", "okay"]
    log = [
        looked_up(n, f"I look up {n * 'A'}.", f"{' '.join(draw.sample(words, 3))}, it is late") for n in range(1, 30)
    ]
    assert free_wording(log) == FreeWording(replies=True)


@pytest.mark.parametrize(
    ("reply", "is_same"),
    [
        ("Late, sorry! That was $18.00.", True),
        ("Your tea (order 7) is late; you paid 18.", True),
        ("It is late, and cost 19.", False),
        ("It is late.", False),
        ("It has shipped, and cost 18.", False),
    ],
)
def test_a_reply_is_compared_by_its_facts(reply, is_same):
    assert same_facts(reply, "Order 7 is late. It cost $18.", looked_up(7, "", "")) == is_same


def test_the_student_is_not_asked_where_only_closed_routes_have_ever_followed():
    def is_skipped(log, steps, *routes):
        return Successors(log).are_all_closed(steps, lambda route: 0.5 if route in routes else math.inf)

    log = [looked_up(n, "", "Late.") for n in range(30)]
    look, reply = log[0].steps
    assert is_skipped(log, [look], "look")
    assert not (is_skipped(log, [look], "finish") or is_skipped(log[1:], [look], "look"))
    assert not any(
        is_skipped(log, steps) for steps in ([], [look, reply], [Step(tool="look", observation="Error: no")])
    )
