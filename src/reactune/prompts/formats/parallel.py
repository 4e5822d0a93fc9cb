"""The compact format, in which a turn may have several calls, a line for each."""

from collections.abc import Sequence

from reactune.core.messages import Message, Reply
from reactune.core.records import Step
from reactune.prompts.formats.compact import CompactFormat

_LABEL = "Action:"


class ParallelFormat(CompactFormat):
    has_parallel_calls = True
    rules = f"{CompactFormat.rules}\nFor several calls at once, write each action on a line of its own."

    def turn(self, steps: Sequence[Step], first_call: int) -> list[Message]:
        if len(steps) == 1:
            return super().turn(steps, first_call)
        written = "\n".join([self.render_reply(steps[0]), *(self.render_call(step) for step in steps[1:] if step.tool)])
        seen = [f"{self.observation_label}: {step.observation}" for step in steps if step.observation is not None]
        results = [Message(role="user", content="\n".join(seen))] if seen else []
        return [Message(role="assistant", content=written), *results]

    def read(self, reply: Reply) -> list[Step]:
        steps = super().read(reply)
        for line in self._lines_after(steps[0], reply.text):
            step = self.parse(line, cut_off=reply.cut_off)
            if not (line.startswith(_LABEL) and step.is_call):
                break
            steps.append(step.model_copy(update={"parallel": True}))
        return steps

    def is_complete(self, reply: str) -> bool:
        if not super().is_complete(reply):
            return False
        later = self._lines_after(self.parse(reply), reply)
        return not (later and all(line.startswith(_LABEL) or _LABEL.startswith(line) for line in later))

    def _lines_after(self, first: Step, reply: str) -> list[str]:
        """None unless the first call is on one line. The lines of a longer input are text, whatever they say."""
        lines = reply.split("\n") if first.is_call else []
        places = (n for n, line in enumerate(lines, 1) if self.parse(line).exact_call == first.exact_call)
        return lines[next(places, len(lines)) :]
