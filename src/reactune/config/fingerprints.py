"""Which settings shape a stage's output, and so enter its fingerprint.

Stored fingerprints were made from these lists, so a change to `FIRST` makes every user pay their teacher again.
A new setting goes in `LATER`, with its first default, and counts only where it differs from that.
"""

from typing import Any

from reactune.config.schema import AUTO, Section

FIRST = {
    "agent": "strategy format max_steps max_reply_tokens max_observation_chars context_tokens votes vote_temperature",
    "score": "method threshold tolerance relative_tolerance rubric unanswered",
    "filter": "success invalid repeated unsupported overlap duplicates per_task balance",
    "train": "method prompt epochs learning_rate batch_size lora_rank lora_alpha max_tokens",
    "practice": "methods validation_tasks attempts samples temperature rounds correct_rounds corrector corrected_tasks "
    "replay epochs learning_rate",
    "dpo": "beta sft_weight pairs_per_task epochs learning_rate",
    "grpo": "steps tasks_per_step group learning_rate",
    "student": "",
}
LATER: dict[str, dict[str, Any]] = {
    "filter": {"invented": True, "cut": True, "lucky": False},
    "train": {"reasoning": False, "reply_weight": 1, "swaps": 0},
    "practice": {"tasks": "all"},
    "student": {"constrained": True},
}


def shaping(name: str, section: Section) -> dict[str, Any]:
    """The part of a config's section that a fingerprint hashes."""
    values = section.model_dump()
    if name == "train":
        # These follow from the episodes and the model, which are hashed, so a new rule outdates no student.
        values |= dict.fromkeys(section.auto, AUTO)
    changed = [key for key, first in LATER.get(name, {}).items() if values[key] != first]
    return {key: values[key] for key in (*FIRST[name].split(), *changed)}
