"""Structured outputs: whoever wrote a reply in JSON, it does not leave unless it fits its schema."""

import json
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft202012Validator, SchemaError

from reactune.core.records import FINISH, Episode, Step, final_answer
from reactune.prompts.grammar import Grammar, exact_json, fault_of
from reactune.rollout.actions import calls_or_reply
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import least_probability
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.tools.validation import misfit

Schema = dict[str, Any]


def check_enforceable(schema: Schema, name: str) -> None:
    """Raises `ValueError`, with the reason."""
    try:
        Draft202012Validator.check_schema(schema)
        if fault := fault_of(_lark(schema)):
            raise ValueError(f"{name} cannot be enforced: {fault.partition('JSON schema: ')[2] or fault}")
        misfit(None, schema)
    except SchemaError as error:
        raise ValueError(f"{name} is not a JSON Schema: {error.message}") from None
    except RecursionError:
        raise ValueError(f"{name} cannot be enforced: it is too deep, or refers to nothing but itself") from None


@dataclass
class JsonReply(Policy):
    """Its own reply stands if it fits the schema. Otherwise the reply is begun for it, and it writes the JSON."""

    policy: Policy
    actor: ModelPolicy
    schema: Schema

    async def next_steps(self, episode: Episode) -> list[Step]:
        return await self._in_json(await self.policy.next_steps(episode), episode)

    async def back_off(self, episode: Episode) -> list[Step]:
        return await self._in_json(await self.policy.back_off(episode), episode)

    async def _in_json(self, steps: list[Step], episode: Episode) -> list[Step]:
        if not steps or str((own := calls_or_reply(steps)[0]).tool).lower() != FINISH:
            return steps
        text = self._fitting(own.input_text) or self._fitting(final_answer(own))
        # A teacher's server may take no opening, and a teacher does as it is told.
        if not text and self.actor.rating:
            opening = self.actor.prompt.form.reply_opening(own.thought)
            reply = await self.actor.go_on(episode, opening, Grammar(_lark(self.schema), is_demanded=True))
            text = None if reply.cut_off else self._fitting(reply.text.removeprefix(opening))
            own.confidence = own.confidence and min(own.confidence, least_probability(reply.logprobs))
        if not text:
            told = f"Give the answer as JSON alone, which fits this schema: {json.dumps(self.schema)}"
            return [Step(reply=own.input_text, fault="no_action", observation=told)]
        own.input = {"answer": text}  # the loop unwraps this, and would else unwrap JSON of the same shape
        return [own]

    def _fitting(self, text: str) -> str | None:
        """The JSON at its start."""
        try:
            value, end = json.JSONDecoder().raw_decode(text := text.lstrip())
            return None if misfit(value, self.schema) else text[:end]
        except (ValueError, RecursionError):
            return None


def _lark(schema: Schema) -> str:
    return f'start: " "? json\njson: {exact_json(schema)}'
