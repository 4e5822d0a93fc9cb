"""The settings under which training fits on its device, or a refusal that says what would fit."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from transformers.utils import is_bitsandbytes_available

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.errors import InputError
from reactune.models import hardware
from reactune.models.weights import context_limit, count_parameters, load_shape
from reactune.stages.train import ranks
from reactune.stages.train.anatomy import can_pack
from reactune.stages.train.memory import footprint
from reactune.stages.train.network import why_not_in_four_bits

# The rest is for an error in the estimate and, on a laptop, for its owner.
_USABLE_SHARE = {"cuda": 0.95, "mps": 0.9, "cpu": 0.7}
# Enough to keep the matrix units busy. More would only take memory.
_ENOUGH_TOKENS = {"cuda": 16_384, "mps": 2048, "cpu": 640}
# One more row in a pass gains too little to go near the limit for it.
_FULLEST_SHARED_PASS = 0.75
_SHORTEST_USEFUL_ROW = 256
_ROOM_TO_PLAY = 4e9


@dataclass(frozen=True)
class RowLimits:
    max_tokens: int
    max_branched: int
    is_for_memory: bool
    """The student's context would take longer rows."""


def row_limits(settings: TrainConfig, model: ModelConfig, context_tokens: int | None) -> RowLimits:
    """A turn may be as long as the student's context, unless the memory is too small for that under any plan."""
    shape, most, is_for_memory = load_shape(str(model.model), model.revision), settings.max_tokens, False
    room = max(footprint(model, one).tokens_within(_usable(model)) for one in _plans(settings, model))
    if "max_tokens" in settings.auto:
        # It never falls to where ordinary conversations are lost. A refusal for the whole row is better than that.
        context = context_limit(shape, context_tokens)
        is_for_memory = most <= room < context
        most = room if is_for_memory else context
    return RowLimits(most, max(most, room) if can_pack(shape) else 0, is_for_memory)


def plan_memory(settings: TrainConfig, model: ModelConfig, longest: int, *, packs: bool = True) -> TrainConfig:
    """`settings`, with the fastest method, checkpointing and micro-batch at which a row of that length fits."""
    packs = packs and can_pack(load_shape(str(model.model), model.revision))
    device, usable = hardware.choose(model)[0], _usable(model)
    rows = 1 if packs and not ranks.is_sharded() else min(settings.micro_batch_size, _rows_per_process(settings))
    peaks = [(plan, footprint(model, plan, packs=packs).peak(longest, rows)) for plan in _plans(settings, model)]
    chosen, peak = next((one for one in peaks if one[1] <= usable), min(peaks, key=lambda one: one[1]))
    if peak > hardware.capacity(device):
        raise InputError(_refusal(chosen, model, longest, rows, packs))
    if packs and not ranks.is_sharded():  # it sizes its own passes
        return chosen
    needs = footprint(model, chosen, packs=packs)
    # Padding wastes what a larger batch would gain on a CPU.
    most = 1 if device == "cpu" else min(_rows_per_process(settings), _ENOUGH_TOKENS[device] // longest)
    fitting = [count for count in range(1, most + 1) if needs.peak(longest, count) <= usable]
    return chosen.with_derived({"micro_batch_size": max(fitting, default=1)})


def checkpointing_for(settings: TrainConfig, model: ModelConfig, tokens: int) -> TrainConfig:
    """For one of TRL's own trainers, where a row may have that many tokens. It refuses nothing."""
    is_needed = footprint(model, settings, packs=False).peak(tokens) > _usable(model)
    return settings.with_derived({"activation_checkpointing": is_needed})


def pass_tokens(settings: TrainConfig, model: ModelConfig) -> tuple[int, int]:
    """The tokens that are enough for a packed pass, and the most that several rows may take in one."""
    if ranks.is_sharded():  # the ranks must all make as many passes, so a micro-batch is one
        return sys.maxsize, sys.maxsize
    room = footprint(model, settings).tokens_within(_usable(model))
    return _ENOUGH_TOKENS[hardware.choose(model)[0]], int(_FULLEST_SHARED_PASS * room)


def expected_peak(settings: TrainConfig, model: ModelConfig, longest: int) -> float:
    rows, needs = _rows_per_process(settings), footprint(model, settings)
    if ranks.is_sharded() or not can_pack(load_shape(str(model.model), model.revision)):
        return needs.peak(longest, min(rows, settings.micro_batch_size))
    enough, room = pass_tokens(settings, model)
    return needs.peak(max(longest, min(rows * longest, enough, room)))


def _plans(settings: TrainConfig, model: ModelConfig) -> Iterator[TrainConfig]:
    """Those that the user's own settings allow, the fastest first."""
    for checkpointing in False, True:
        yield settings.with_derived({"method": "lora", "activation_checkpointing": checkpointing})
    # Elsewhere, 4-bit weights are too slow to choose for someone.
    can_quantise = hardware.choose(model)[0] == "cuda" and is_bitsandbytes_available()
    if can_quantise and not why_not_in_four_bits(model) and _can_play(model):
        yield settings.with_derived({"method": "qlora", "activation_checkpointing": True})


def _can_play(model: ModelConfig) -> bool:
    """`compare` and `serve` load the weights in full, however the student was trained."""
    weights = count_parameters(str(model.model), model.revision) * hardware.choose(model)[1].itemsize
    return weights + _ROOM_TO_PLAY <= _usable(model)


def _usable(model: ModelConfig) -> float:
    device = hardware.choose(model)[0]
    sharing = ranks.on_this_node() if device == "cpu" else 1
    return _USABLE_SHARE[device] * hardware.capacity(device) / sharing


def _rows_per_process(settings: TrainConfig) -> int:
    return max(1, settings.batch_size // ranks.world_size())


def _refusal(settings: TrainConfig, model: ModelConfig, longest: int, rows: int, packs: bool) -> str:
    device, usable, needs = hardware.choose(model)[0], _usable(model), footprint(model, settings, packs=packs)
    peak, ways = needs.peak(longest, rows), []
    if rows > 1 and needs.peak(longest) <= usable:
        ways.append("train.micro_batch_size 1")
    for method in dict.fromkeys([settings.method, "lora", "qlora"]):
        other = settings.model_copy(update={"method": method, "activation_checkpointing": True})
        is_possible = method != "qlora" or not why_not_in_four_bits(model)
        if is_possible and footprint(model, other, packs=packs).peak(longest, rows) <= usable:
            only_trains = method == "qlora" and not _can_play(model)
            ways.append(
                _changes(settings, other) + (", to train and export but not to run here" if only_trains else "")
            )
            break
    if (room := needs.tokens_within(usable)) >= _SHORTEST_USEFUL_ROW and rows == 1:
        ways.append(f"train.max_tokens {room}, which leaves out the later turns")
    if share := needs.share_within(usable, longest, rows):
        parameters = share * count_parameters(str(model.model), model.revision)
        ways.append(f"a student of up to about {parameters / 1e9:.2g}B parameters")
    ways.append(f"{math.ceil(peak / _USABLE_SHARE[device] / 1e9)} GB of memory")
    return (
        f"{model.model} needs about {peak / 1e9:.1f} GB to train on a row of {longest:,} tokens, and the {device} "
        f"device has {hardware.capacity(device) / 1e9:.1f} GB for it. Any of these would fit: {'; '.join(ways)}."
    )


def _changes(before: TrainConfig, after: TrainConfig) -> str:
    changes = []
    if after.method != before.method:
        needs_package = after.method == "qlora" and not is_bitsandbytes_available()
        changes.append(f"train.method {after.method}" + (" (pip install 'reactune[qlora]')" if needs_package else ""))
    if not before.activation_checkpointing:
        changes.append("train.activation_checkpointing true")
    return " with ".join(changes)
