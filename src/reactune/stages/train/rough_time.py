"""How long training would take here, from the size of the text and the machine's arithmetic. No model is loaded."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from reactune.core.records import Episode
from reactune.rollout.context import RunContext
from reactune.scoring.calls import early_reads
from reactune.stages.train.hyperparameters import PASSES, ROWS_IN_ALL_EPOCHS

_CHARS_PER_TOKEN, _TOKENS_AROUND_A_STEP = 2.7, 16
# Measured on a CPU: LoRA takes 4 operations for each parameter and token, at this share of a bare product's rate.
_OPERATIONS, _SHARE_OF_THE_PEAK = 4, 0.4
_TOKENS_AT_WHICH_ATTENTION_DOUBLES_THAT = 1600
_LEAST_SECONDS_PER_ROW = 0.1  # on a GPU, where a small model waits for Python
_SIDE, _SECONDS_MEASURED = 1024, 0.3


def rough_seconds(log: Sequence[Episode], reads: frozenset[str], run: RunContext) -> float:
    from reactune.models.weights import count_parameters

    if not (episodes := list(_to_be_learnt(log, reads, run))):
        return 0
    student, train = run.config.student, run.config.train
    per_token = _OPERATIONS * count_parameters(student.model, student.revision) / _operations_per_second(run)
    weighted = (size * (1 + size / _TOKENS_AT_WHICH_ATTENTION_DOUBLES_THAT) for size in map(_tokens, episodes))
    epochs = max(1, min(PASSES, ROWS_IN_ALL_EPOCHS // len(episodes))) if "epochs" in train.auto else train.epochs
    return epochs * sum(max(_LEAST_SECONDS_PER_ROW, size * per_token) for size in weighted)


def _to_be_learnt(log: Sequence[Episode], reads: frozenset[str], run: RunContext) -> Iterator[Episode]:
    """Roughly what the filters would keep, were all outcomes known."""
    failures = Counter[str]()
    for episode in (one for one in log if not run.env.tasks.holds_out(one)):
        if episode.success is not False or not run.config.filter.success:
            yield episode
        elif places := early_reads(episode, reads):
            failures[episode.task_id] += 1
            if failures[episode.task_id] <= (run.config.filter.per_task or len(log)):
                yield episode.before(max(places))


def _tokens(episode: Episode) -> float:
    """Without the system prompt, which a student is seldom shown."""
    chars = sum(len(step.thought + step.input_text + (step.observation or "")) for step in episode.steps)
    return (len(episode.question) + chars) / _CHARS_PER_TOKEN + _TOKENS_AROUND_A_STEP * len(episode.steps)


def _operations_per_second(run: RunContext) -> float:
    import torch

    from reactune.models import hardware

    device, dtype = hardware.choose(run.config.student)
    matrix, fastest = torch.rand(_SIDE, _SIDE, device=device, dtype=dtype), float("inf")
    end = time.perf_counter() + _SECONDS_MEASURED
    while (began := time.perf_counter()) < end:
        (matrix @ matrix)[0, 0].item()  # which waits for a GPU
        fastest = min(fastest, time.perf_counter() - began)
    return _SHARE_OF_THE_PEAK * 2 * _SIDE**3 / fastest
