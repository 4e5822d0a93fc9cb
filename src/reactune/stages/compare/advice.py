"""What to do next: the kinds of task that the student fails, where it goes wrong in each, and what might help."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from reactune.config.schema import Config, size_name
from reactune.core.records import FINISH, Episode, Step, divergence, solved
from reactune.core.text import counted
from reactune.evaluation.arms import LOGGED_ARM, TEACHER, tuned_arm
from reactune.evaluation.clusters import TaskClusters
from reactune.evaluation.evaluation import Results
from reactune.evaluation.report import Advice, Report, WeakKind

_KINDS_SHOWN = 10
_FEW_EPISODES = 20

Tools = tuple[str | None, ...]


def advise(
    report: Report,
    results: Results,
    kept: Iterable[Episode],
    cause: Callable[[Episode], str],
    config: Config,
    clusters: TaskClusters,
) -> Advice | None:
    """None if the student fails nothing."""
    failures: defaultdict[str, list[Episode]] = defaultdict(list)
    for episode in results.get(report.subject, ()):
        if not solved(episode) and episode.stop_reason != "error":
            failures[episode.kind].append(episode)
    if not failures:
        return None
    learnt: defaultdict[str, Counter[Tools]] = defaultdict(Counter)
    for episode in kept:
        learnt[episode.kind][_tools(episode)] += 1
    teachers = {one.task_id: one for name in (LOGGED_ARM, TEACHER) for one in results.get(name, ())}
    others = (*(one for episodes in results.values() for one in episodes), *teachers.values())
    successes = {one.task_id: one for one in others if solved(one)}  # the teacher's, where it has one

    def weak(kind: str, failed: list[Episode]) -> WeakKind:
        steps = [wrong_step(one, successes.get(one.task_id), learnt[kind]) or cause(one) for one in failed]
        [(step, times)], episodes = Counter(steps).most_common(1), learnt[kind].total()
        return WeakKind(
            kind=kind,
            n=report.arms[report.subject].by_kind[kind].n,
            failed=len(failed),
            learnt_from=episodes,
            example=failed[steps.index(step)].question,
            wrong_step=step,
            times=times,
            remedy=_remedy([solved(teachers[one.task_id]) for one in failed if one.task_id in teachers], episodes),
        )

    def is_rising(fewer: int) -> bool:
        names = tuned_arm(config.imitator), tuned_arm(size_name(fewer))
        gain = clusters.paired(results.get(names[0], ()), results.get(names[1], ()), config.compare.margin)
        return bool(gain and gain.verdict == "better")

    worst = sorted(failures.items(), key=lambda item: (-len(item[1]), item[0]))[:_KINDS_SHOWN]
    return Advice(
        kinds=[weak(*item) for item in worst],
        kinds_left_out=len(failures) - len(worst),
        more_episodes=_more_episodes(report, is_rising, config.compare.arms),
    )


def wrong_step(failure: Episode, success: Episode | None, learnt: Iterable[Tools]) -> str | None:
    """Where it leaves a success at the same task or else, by its tools alone, all that it learnt of that kind."""
    if success and (place := divergence(failure.steps, success.steps)) is not None:
        return _difference(failure.steps[place], success.steps[place])
    paths = list(learnt)
    for place, tool in enumerate(_tools(failure)):
        if not (next_tools := [path[place] for path in paths if len(path) > place]):
            break
        if tool not in next_tools:
            return _in_place_of(tool, Counter(next_tools).most_common(1)[0][0])
        paths = [path for path in paths if path[place : place + 1] == (tool,)]
    return None


def _tools(episode: Episode) -> Tools:
    return tuple(None if step.invalid else step.tool for step in episode.steps)


def _difference(own: Step, right: Step) -> str:
    if own.tool != right.tool or own.invalid:
        return _in_place_of(None if own.invalid else own.tool, right.tool)
    if own.tool == FINISH:
        return "a wrong reply, after the right calls"
    ours, theirs = (step.input if isinstance(step.input, dict) else {"input": step.input} for step in (own, right))
    differing = (name for name in theirs | ours if str(ours.get(name)).casefold() != str(theirs.get(name)).casefold())
    return f"a call of {own.tool} with another {next(differing, 'input')}"


def _in_place_of(tool: str | None, right: str | None) -> str:
    words = {None: "an invalid action", FINISH: "a reply"}
    return f"{words.get(tool, tool)} in place of {words.get(right, right)}"


def _remedy(teacher_solved: Sequence[bool], episodes: int) -> str:
    if 2 * sum(teacher_solved) < len(teacher_solved):
        return "The teacher fails most of these too. Try practice, or a better teacher."
    if episodes < _FEW_EPISODES:
        return "Add episodes of this kind."
    return "Try practice, or a larger student."


def _more_episodes(report: Report, is_rising: Callable[[int], bool], arms: list[str] | None) -> str:
    if len(report.by_size) < 2:
        half = report.funnel.kept // 2 if report.funnel else 0
        settings = f"--set 'train.sizes=[{half}]'"
        if arms:
            settings += f" --set 'compare.arms=[{', '.join(dict.fromkeys([*arms, tuned_arm(size_name(half))]))}]'"
        return f"To see if more episodes would help, train on half too: {settings}." if half else ""
    (fewer, before), (more, after) = list(report.by_size.items())[-2:]
    change = f"From {fewer:,} to {counted(more, 'episode')}, success went from {before.rate:.1%} to {after.rate:.1%}"
    if is_rising(fewer):
        return f"{change}. It is still rising, so more should help."
    return f"{change}. That is no clear sign that more would help."
