"""Whether an episode of a user's own task did what was expected."""

from collections.abc import Sequence
from decimal import Decimal

from reactune.config.schema import ScoreConfig
from reactune.core.answers import answer_f1, contains, same_answer, same_unit, terms
from reactune.core.records import Episode, Step, Task
from reactune.core.secrets import without_places
from reactune.core.tasks import CALL
from reactune.core.text import leaves, mentions
from reactune.envs.base import Score


def describe(settings: ScoreConfig, judge: str | None) -> str:
    judge = without_places(judge or "")
    relative = f" or {settings.relative_tolerance * 100:g}%" * bool(settings.relative_tolerance)
    method = {
        "exact": "exact match, apart from case, quotes, sentence punctuation and articles; numbers by value",
        "f1": f"an F1 of {settings.threshold:g} or more against the expected answer",
        "number": f"a number within {settings.tolerance:g}{relative} of the expected one",
        "contains": "whether the answer contains the expected one",
        "function": f"the function score in {settings.function and settings.function.name}",
        "judge": f"the judge {judge}",
    }[settings.method]
    fallback = {"judge": f"the judge {judge}", "agreement": "agreement among samples"}.get(settings.unanswered)
    by_answer = settings.method not in ("function", "judge")
    return f"{method}; for tasks with no answer, by {fallback}" if fallback and by_answer else method


def score_answer(answer: str | None, expected: Sequence[str], settings: ScoreConfig) -> Score:
    if settings.method == "f1":
        f1 = max(answer_f1(answer or "", one) for one in expected)
        return Score(bool(answer) and f1 >= settings.threshold, f1)
    return Score(answer is not None and any(_matches(answer, one, settings) for one in expected))


def _matches(answer: str, expected: str, settings: ScoreConfig) -> bool:
    if same_answer(answer, expected):
        return True
    if settings.method != "number":
        return settings.method == "contains" and contains(answer, expected)
    wanted, found = terms(expected), [term for term in terms(answer) if term.value is not None]
    values = {term.value for term in found if term.value is not None}
    if len(wanted) != 1 or (target := wanted[0].value) is None or len(values) != 1 or not same_unit(found, wanted):
        return False
    allowed = max(Decimal(str(settings.tolerance)), abs(target) * Decimal(str(settings.relative_tolerance)))
    return abs(values.pop() - target) <= allowed


def forbidden_calls(episode: Episode, task: Task) -> list[Step]:
    """Trying counts, even where the call failed."""
    return [step for step in episode.calls if any(_is_call(step, call) for call in task.forbidden)]


def missing_calls(episode: Episode, task: Task) -> list[str]:
    made = [step for step in episode.calls if not (step.fault or step.refused)]
    return [call for call in task.required if not any(_is_call(step, call) for step in made)]


def _is_call(step: Step, call: str) -> bool:
    """Whether the step is `tool[value, name=value, ...]`. Values without a name follow the parameters' order."""
    [(tool, listed)] = CALL.findall(call)
    if str(step.tool).lower() != tool.lower():
        return False
    arguments = dict(step.input) if isinstance(step.input, dict) else {"": step.input}
    unnamed = []
    for value in filter(str.strip, listed.split(",")):
        name, _, named_value = map(str.strip, value.partition("="))
        if not (named_value and name in arguments):
            unnamed.append(value.strip())
        elif not _holds(arguments.pop(name), named_value):
            return False
    left = list(arguments.values())
    for value in unnamed:
        # A number passes over the texts before it, and a text over the numbers: it cannot have meant those.
        meant = [one for one in left if _holds(one, value) or _is_number(one) == _is_number(value)]
        if not (meant and _holds(meant[0], value)):
            return False
        if len(left) > 1:  # the last argument takes all the values that remain
            left.remove(meant[0])
    return True


def _holds(argument: object, value: str) -> bool:
    # "1042,3" is two values, not one number.
    return mentions(",".join(str(leaf) for _, leaf in leaves(argument)).replace(",", ", "), value)


def _is_number(argument: object) -> bool:
    return any(str(leaf).removeprefix("-").replace(".", "", 1).isdigit() for _, leaf in leaves(argument))
