"""How long training would take here, from the size of the text and the machine's arithmetic. No model is loaded."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import add

from reactune.core.records import Episode
from reactune.rollout.context import RunContext
from reactune.scoring.calls import early_reads
from reactune.stages.train.hyperparameters import PASSES, ROWS_IN_ALL_EPOCHS

_CHARS_PER_TOKEN, _TOKENS_AROUND_A_STEP = 2.7, 16
# Measured on a CPU: LoRA takes 4 operations for each parameter and token, at this share of a bare product's rate.
_OPERATIONS, _SHARE_OF_THE_PEAK = 4, 0.4
# Attention doubles that at so many tokens, for each parameter that the model has per layer and hidden unit.
_TOKENS_AT_WHICH_ATTENTION_DOUBLES_THAT = 0.2
_LEAST_SECONDS_PER_ROW = 0.1  # on a GPU, where a small model waits for Python
_SIDE, _SIDE_ON_CUDA, _SECONDS_MEASURED = 1024, 8192, 0.3


def rough_seconds(log: Sequence[Episode], reads: frozenset[str], run: RunContext) -> float:
    from reactune.models.weights import count_parameters, load_shape, load_template
    from reactune.stages.train.anatomy import can_pack
    from reactune.stages.train.memory_plan import plan_memory, row_limits

    if not (episodes := list(_to_be_learnt(log, reads, run))):
        return 0
    student, train = run.config.student, run.config.train
    shape, parameters = load_shape(student.model, student.revision), count_parameters(student.model, student.revision)
    keeps_history, text = load_template(student.model, student.revision).keeps_history, shape.get_text_config()
    sizes = [size for one in episodes for size in _row_sizes(one, keeps_history, can_pack(shape))]
    limit = row_limits(train, student, run.config.agent.context_tokens).max_tokens
    plan_memory(train, student, min(limit, int(max(sizes)) + 1))  # a student that cannot fit has no time
    per_token = _OPERATIONS * parameters / _operations_per_second(run)
    doubling = _TOKENS_AT_WHICH_ATTENTION_DOUBLES_THAT * parameters / (text.num_hidden_layers * text.hidden_size)
    epochs = max(1, min(PASSES, ROWS_IN_ALL_EPOCHS // len(sizes))) if "epochs" in train.auto else train.epochs
    return epochs * sum(max(_LEAST_SECONDS_PER_ROW, size * (1 + size / doubling) * per_token) for size in sizes)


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


def _row_sizes(episode: Episode, keeps_history: bool, branches: bool) -> list[float]:
    """In tokens, without the system prompt, which a student is seldom shown."""
    written = [len(step.thought + step.input_text) / _CHARS_PER_TOKEN for step in episode.steps]
    read = [len(step.observation or "") / _CHARS_PER_TOKEN + _TOKENS_AROUND_A_STEP for step in episode.steps]
    so_far = list(accumulate(map(add, written, read), initial=len(episode.question) / _CHARS_PER_TOKEN))
    if keeps_history:
        return so_far[-1:]
    return [so_far[-1] + sum(written[:-1])] if branches else so_far[1:] or so_far


def _operations_per_second(run: RunContext) -> float:
    import torch

    from reactune.models import hardware

    device, dtype = hardware.choose(run.config.student)
    side = _SIDE_ON_CUDA if device == "cuda" else _SIDE
    matrix, fastest = torch.rand(side, side, device=device, dtype=dtype), float("inf")
    (matrix @ matrix)[0, 0].item()  # a GPU's first product loads its library
    end = time.perf_counter() + _SECONDS_MEASURED
    while (began := time.perf_counter()) < end:
        (matrix @ matrix)[0, 0].item()  # which waits for a GPU
        fastest = min(fastest, time.perf_counter() - began)
    return _SHARE_OF_THE_PEAK * 2 * side**3 / fastest
