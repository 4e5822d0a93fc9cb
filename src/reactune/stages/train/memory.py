"""How much memory a training step takes, from the model's shape."""

from typing import Any

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.models import hardware
from reactune.models.weights import count_parameters, load_shape
from reactune.stages.train import ranks

# What a step takes, over what autograd saves: the temporaries, and the gaps that the allocator leaves.
_OVERHEAD = 1.7
# The rest is for the libraries and, on a laptop, for its owner.
_USABLE_SHARE = 0.7
# In fp32: the weight, its gradient, and Adam's two moments.
_BYTES_PER_TRAINED_WEIGHT = 16
_BYTES_PER_QUANTISED_WEIGHT = 0.7


def bytes_per_token(model: ModelConfig, *, checkpointing: bool) -> float:
    shape = load_shape(str(model.model), model.revision)
    return float(_OVERHEAD * hardware.choose(model)[1].itemsize * _saved(shape, checkpointing))


def tokens_that_fit(model: ModelConfig, settings: TrainConfig, *, checkpointing: bool) -> int:
    """In one forward pass, beside the weights."""
    device, dtype = hardware.choose(model)
    per_weight = {"lora": dtype.itemsize, "qlora": _BYTES_PER_QUANTISED_WEIGHT, "full": _BYTES_PER_TRAINED_WEIGHT}
    weights = per_weight[settings.method] * count_parameters(str(model.model), model.revision)
    if ranks.is_sharded():
        weights /= ranks.world_size()
    free = _USABLE_SHARE * hardware.memory(device)[1] - weights
    return int(free / bytes_per_token(model, checkpointing=checkpointing))


def _saved(shape: Any, checkpointing: bool) -> int:
    """How many numbers the backward pass needs for each token."""
    text = shape.get_text_config()
    inner = size if isinstance(size := getattr(text, "intermediate_size", None), int) else 4 * text.hidden_size
    layer = 9 * text.hidden_size + 4 * inner
    return int(text.num_hidden_layers * text.hidden_size + layer if checkpointing else text.num_hidden_layers * layer)
