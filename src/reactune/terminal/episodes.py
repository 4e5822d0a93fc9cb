"""Reading a run's episodes back."""

from collections.abc import Iterable, Sequence

from rich.rule import Rule
from rich.text import Text

from reactune.core.files import read_records
from reactune.core.funnel import Dropped
from reactune.core.records import Episode
from reactune.core.text import counted
from reactune.evaluation.arms import Study
from reactune.store.folder import RunFolder
from reactune.terminal.tables import episodes_table
from reactune.terminal.text import labelled, open_console, outcome, plain, step_lines

MAX_LISTED = 30
_OPEN, _CLOSE = "⟦", "⟧"


def print_overview(folder: RunFolder, episodes: Sequence[Episode]) -> None:
    console = open_console()
    collected = [episode for episode in episodes if episode.arm is None]
    console.print(episodes_table(collected[:MAX_LISTED]))
    if len(collected) > MAX_LISTED:
        console.print(plain(f"These are the first {MAX_LISTED}. All are in {folder.episodes}."), soft_wrap=True)
    for arm in dict.fromkeys(episode.arm for episode in episodes):
        own = [episode for episode in episodes if episode.arm == arm]
        successes = sum(bool(episode.success) for episode in own)
        outcomes = f", {counted(successes, 'success')}" if not str(arm).endswith(f"+{Study.REPLAY}") else ""
        example = f", such as the task {own[0].task_id}" if arm else ""
        console.print(labelled(arm or "collected", f"{counted(len(own), 'episode')}{outcomes}{example}"))
    console.print(plain(f"Read one task's episodes with: reactune show {folder.path} TASK_ID"), soft_wrap=True)


def _name(episode: Episode) -> str:
    played = f"{episode.source}'s correction" if episode.is_correction else episode.counted_as
    in_round = f", round {episode.round}" if episode.round else ""
    return episode.arm or f"{played}{in_round}, sample {episode.sample}"


def print_trajectories(folder: RunFolder, episodes: Sequence[Episode]) -> None:
    console, first = open_console(soft_wrap=True), episodes[0]
    dropped = {one.key: one.reason for one in read_records(folder.dropped, Dropped, appended=True)}
    if first.expected:
        console.print(labelled("Expected", " or ".join(first.expected)))
    kept, opened = {one.key: one for one in folder.read(folder.kept) if one.task_id == first.task_id}, None
    for episode in episodes:
        title = Text.assemble(plain(f"{_name(episode)}: ", "bold"), outcome(episode))
        console.print(Rule(title, align="left", style="dim"))
        # The conversations of one scenario may open differently.
        if opened != (opened := (episode.history, episode.question)):
            for turn in episode.history:
                console.print(labelled(f"Earlier, {turn.role}", turn.content, "dim"))
            console.print(labelled("Question", episode.question))
        for step in (episode if episode.arm else kept.get(episode.key, episode)).steps:
            if step.masked:
                console.print(plain(f"Not trained on ({step.masked}):", "yellow"))
            elif not (step.trained or step.is_silence):
                console.print(plain(f"By the {step.author or episode.source}, and not trained on:", "yellow"))
            console.print(*step_lines(step), sep="\n")
        if episode.verdict:
            console.print(labelled("Verdict", episode.verdict))
        if episode.arm is None and episode.key in dropped:
            console.print(labelled("Dropped", dropped[episode.key], "yellow"))


def print_rows(marked: Iterable[tuple[Episode, list[list[tuple[str, bool]]], int]]) -> None:
    console = open_console(soft_wrap=True)
    console.print(plain(f"The tokens between {_OPEN} and {_CLOSE} are trained on."))
    for episode, rows, left_out in marked:
        for number, pieces in enumerate(rows, 1):
            console.print(
                Rule(plain(f"{_name(episode)}: row {number} of {len(rows)}", "bold"), align="left", style="dim")
            )
            console.print(
                Text.assemble(
                    *(
                        plain(f"{_OPEN}{text}{_CLOSE}", "green") if trained else plain(text, "dim")
                        for text, trained in pieces
                    )
                )
            )
        if left_out:
            console.print(
                plain(f"{_name(episode)}: {counted(left_out, 'turn')} left out, past train.max_tokens.", "yellow")
            )
