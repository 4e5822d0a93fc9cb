"""What a collection would send and cost, found without a request."""

import json
from collections.abc import Iterator
from itertools import cycle, islice
from statistics import fmean

from reactune.config.schema import Config, TeacherConfig
from reactune.core.messages import Message
from reactune.core.records import Episode
from reactune.core.text import counted
from reactune.models.api.meter import CHARS_PER_TOKEN, estimate_tokens
from reactune.prompts.escaping import Escaper
from reactune.providers.openai_chat import write_chat
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.rollout.judge import judge_messages
from reactune.rollout.plans import Job
from reactune.stages.collect.stage import Collection
from reactune.synthesis.backwards import EXAMPLES, REQUESTS_PER_MESSAGE
from reactune.synthesis.material import messages_to_write, worlds_of
from reactune.synthesis.new_tasks import READS_SHOWN, REQUESTS_SHOWN, attempts_at_a_new_task, tasks_to_write
from reactune.synthesis.writer import DESCRIBE, NEW_TASK, RESULT_CHARS

_SHORT_REPLY_TOKENS = 50
_SHORT_OBSERVATION_TOKENS = 50
_TOKENS_OF_A_SEQUENCE = 100
_TASKS_TO_MEASURE = 200


class _Bill:
    """The teacher's tokens in one case, over all that it has to do."""

    def __init__(self, teacher: TeacherConfig) -> None:
        self._teacher = teacher
        self.parts: list[tuple[float, float]] = []

    def add(self, case: str, times: int, prompt: float, completion: float) -> str:
        self.parts.append((times * prompt, times * completion))
        return _line(case, self._teacher, times, prompt, completion)

    def total(self, case: str) -> str:
        return _line(case, self._teacher, 1, *map(sum, zip(*self.parts, strict=True)))


def dry_run(collection: Collection, run: RunContext) -> Iterator[str]:
    config, worlds = run.config, worlds_of(run)
    new_tasks, conversations = len(tasks_to_write(run)), len(collection.conversations_left())
    attempts = new_tasks * attempts_at_a_new_task(config)
    unwritten = (world.as_world("").model_copy(update={"question": "(a new task)"}) for world in cycle(worlds))
    jobs = [*collection.jobs_left(), *map(Job, islice(unwritten, attempts))]
    if not (jobs or conversations):
        yield (
            "The teacher has nothing left to do."
            if config.teacher.model
            else "There is no teacher to send anything to."
        )
        return
    least, most = _Bill(config.teacher), _Bill(config.teacher)
    short, longest = min(_SHORT_REPLY_TOKENS, config.agent.max_reply_tokens), config.agent.max_reply_tokens
    if jobs:
        yield from _solving(collection.agent, jobs, config, least, most)
    if new_tasks:
        schema = fmean(estimate_tokens(tool.schema) for tool in run.env.tools)
        shown = READS_SHOWN * RESULT_CHARS / CHARS_PER_TOKEN + REQUESTS_SHOWN * _SHORT_REPLY_TOKENS
        prompt = estimate_tokens(NEW_TASK, run.env.instructions) + schema + shown
        yield f"\n{counted(new_tasks, 'new task')} to write. The attempts at them are counted above."
        yield least.add("With short requests", new_tasks, prompt, short)
        yield most.add("With every limit reached", new_tasks, prompt, longest)
    if conversations:
        messages = conversations * messages_to_write(worlds)
        prompt = estimate_tokens(DESCRIBE) + (EXAMPLES + 1) * (_SHORT_REPLY_TOKENS + _TOKENS_OF_A_SEQUENCE)
        yield f"\n{counted(conversations, 'conversation')} to work backwards, with {messages:,} messages at most."
        yield least.add("With one short request for each", messages, prompt, short)
        tries = messages * (REQUESTS_PER_MESSAGE + 1) + len(run.env.tools)  # the replies, and examples of arguments
        yield most.add("With every limit reached", tries, prompt, longest)
    if len(least.parts) > 1:
        yield "\n" + least.total("In all, if each is short")
        yield most.total("In all, with every limit reached")
    has_own = any(not task.written for task in run.env.tasks.by_id.values())
    held_out = len(run.env.tasks.held_out) + (0 if has_own else round(new_tasks * getattr(config.env, "eval_share", 0)))
    yield (
        f"These are estimates, at {CHARS_PER_TOKEN} characters to a token. "
        f"`compare` adds an episode for each of the {held_out:,} held-out tasks. Nothing was sent."
    )


def _solving(agent: Agent, jobs: list[Job], config: Config, low: _Bill, high: _Bill) -> Iterator[str]:
    limits = config.agent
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
    yield low.add("With two short steps each", len(jobs), *least)
    yield high.add("With every limit reached", tries, *most)
    if any(job.task.user_goal for job in jobs):
        yield f"The user is played by {config.user.model}, whose tokens are not counted here. user.budget limits them."
    if config.score.uses_judge or (config.judge.model and config.collect.new_tasks):
        asked = judge_messages(
            episodes[0].model_copy(update={"answer": "…"}), config.score.rubric, agent.env.instructions
        )
        yield f"\nThe request to the judge, {config.judge.model}, less the calls and the answer."
        yield from _shown(asked)
        record = _tokens(asked) + steps * sum(longest)
        yield _line("The judge, with every limit reached", config.judge, tries, record, config.judge.max_reply_tokens)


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
