"""An arm with its model open, answering questions that no one will score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from reactune.agent.actions import bind, final_answer
from reactune.agent.agent import Agent
from reactune.agent.arms import Arm, build_arm
from reactune.agent.exemplars import few_shot_exemplars
from reactune.agent.loop import OnStep, run_episode
from reactune.agent.policies import Policy
from reactune.config import Config
from reactune.data.folder import RunFolder
from reactune.data.records import FINISH, Episode, Step, Task, turns
from reactune.envs.base import Env, Session
from reactune.events import Observer
from reactune.models.base import ContextFull, Model, ModelFault


@dataclass(frozen=True)
class Live:
    arm: Arm
    model: Model

    @classmethod
    async def open(cls, name: str, config: Config, env: Env, folder: RunFolder, observer: Observer) -> "Live":
        arm = build_arm(name, config, env, folder, partial(few_shot_exemplars, config, env, folder))
        return cls(arm, await arm.open(config, folder, observer))

    async def answer(
        self, task: Task, session: Session, on_step: OnStep, *, policy: Policy | None = None, start: Sequence[Step] = ()
    ) -> Episode:
        agent = self.arm.agent
        policy = policy or agent.policy(self.model)
        source = self.arm.source
        return await run_episode(
            task, session, policy, agent.config, source=source, start=start, on_step=on_step, graded=False
        )

    async def aclose(self) -> None:
        await self.model.aclose()


async def until_a_call(agent: Agent, policy: Policy, task: Task, start: Sequence[Step]) -> Episode:
    """The loop for a caller who runs the tools. It ends at an answer, or at valid calls that have no observation."""
    episode = Episode.of(task, source="student", steps=list(start), stop_reason="max_steps")
    session = Session()
    session.tools = agent.prompt.tools
    try:
        while episode.stop_reason != "finished" and len(list(turns(episode.steps))) < agent.config.max_steps:
            steps = await policy.next_steps(episode)
            calls = [step for step in steps if bind(step, session)]
            episode.steps += calls or steps
            if calls or steps[0].tool == FINISH:
                episode.answer, episode.stop_reason = None if calls else final_answer(steps[0]), "finished"
    except ContextFull:
        episode.stop_reason = "context_full"
    except ModelFault as fault:
        episode.stop_reason, episode.error = "error", str(fault)
    return episode
