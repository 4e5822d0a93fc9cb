"""What a collection would send and cost, found without a request."""

import json
from collections.abc import Iterator
from statistics import fmean

from reactune.config.schema import Config, TeacherConfig
from reactune.core.messages import Message
from reactune.core.records import Episode
from reactune.core.text import counted
from reactune.models.api.meter import CHARS_PER_TOKEN, estimate_tokens
from reactune.prompts.escaping import Escaper
from reactune.providers.openai_chat import write_chat
from reactune.rollout.judge import judge_messages
from reactune.stages.collect.stage import Collection

_SHORT_REPLY_TOKENS = 50
_SHORT_OBSERVATION_TOKENS = 50
_TASKS_TO_MEASURE = 200


def dry_run(collection: Collection, config: Config) -> Iterator[str]:
    agent, jobs, limits = collection.agent, collection.jobs_left(), config.agent
    if not jobs:
        yield "The teacher has nothing left to do."
        return
    episodes = [Episode.of(job.task, source="teacher") for job in jobs[:_TASKS_TO_MEASURE]]
    # How many messages the user has, at least and at most.
    fewest = fmean(1 + len(job.task.user_messages) for job in jobs)
    most_said = fmean(
        max(1 + len(job.task.user_messages), config.user.max_turns * bool(job.task.user_goal)) for job in jobs
    )
    prompts = [agent.prompt.messages(episode, []) for episode in episodes]
    yield f"The first request to {config.teacher.model}. Those of the other tasks differ in the last turn."
    yield from _shown(prompts[0])

    first, steps = fmean(map(_tokens, prompts)), limits.max_steps
    longest = limits.max_reply_tokens, limits.max_observation_chars // CHARS_PER_TOKEN
    short = map(min, longest, (_SHORT_REPLY_TOKENS, _SHORT_OBSERVATION_TOKENS))
    least = _episode_tokens(first, round(min(2, steps) * fewest), *short)
    most = _episode_tokens(first, round(steps * most_said), *longest)
    tries = len(jobs) if not config.collect.target_successes else len(agent.env.tasks.collect) * config.collect.samples
    at_most = f", or up to {tries:,} if many fail" if tries != len(jobs) else ""
    yield f"\n{counted(len(jobs), 'episode')}{at_most}."
    yield _line("With two short steps each", config.teacher, len(jobs), *least)
    yield _line("With every limit reached", config.teacher, tries, *most)
    if any(job.task.user_goal for job in jobs):
        yield f"The user is played by {config.user.model}, whose tokens are not counted here. user.budget limits them."
    if config.score.uses_judge:
        asked = judge_messages(
            episodes[0].model_copy(update={"answer": "…"}), config.score.rubric, agent.env.instructions
        )
        yield f"\nThe request to the judge, {config.judge.model}, less the calls and the answer."
        yield from _shown(asked)
        record = _tokens(asked) + steps * sum(longest)
        yield _line("The judge, with every limit reached", config.judge, tries, record, config.judge.max_reply_tokens)
    yield (
        f"These are estimates, at {CHARS_PER_TOKEN} characters to a token. "
        f"`compare` adds an episode for each of the {len(agent.env.tasks.held_out):,} held-out tasks. Nothing was sent."
    )


def _shown(messages: list[Message]) -> Iterator[str]:
    chat = write_chat(messages, Escaper())
    for tool in chat.get("tools", ()):
        yield f"[tool] {json.dumps(tool, ensure_ascii=False)}"
    for turn in chat["messages"]:
        calls = json.dumps(turn["tool_calls"], ensure_ascii=False) if "tool_calls" in turn else ""
        yield "\n".join(filter(None, [f"[{turn['role']}]", turn["content"], calls]))


def _tokens(messages: list[Message]) -> int:
    return estimate_tokens(*write_chat(messages, Escaper()).values())


def _episode_tokens(first: float, steps: int, reply: int, observation: int) -> tuple[float, float]:
    """Each step is billed for the whole prompt again."""
    return sum(first + step * (reply + observation) for step in range(steps)), steps * reply


def _line(case: str, model: TeacherConfig, episodes: int, prompt: float, completion: float) -> str:
    cost = model.cost(episodes * prompt, episodes * completion)
    price = "set input_price and output_price to see the cost" if cost is None else f"cost {cost:,.2f}"
    used = {"budget": cost or 0, "token_budget": episodes * (prompt + completion)}
    passed = [f" That is over the {name}." for name in used if used[name] > (getattr(model, name) or used[name])]
    return f"{case}: {episodes * prompt:,.0f} tokens in, {episodes * completion:,.0f} out; {price}." + "".join(passed)
