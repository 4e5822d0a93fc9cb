"""The model card that is saved with a student."""

import json
import re

from reactune.core.secrets import without_places
from reactune.student.card import RECORD_FILE, Student


def model_card(student: Student, *, merged: bool = False) -> str:
    training, base = student.training, without_places(student.base_model)
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", student.system_prompt)))
    learnt = ", ".join(f"`{name}`" for name in student.other_prompts)
    others = f"It also learnt {learnt}, under the `other_prompts` of `{RECORD_FILE}`.\n\n" if learnt else ""
    is_lora = student.method != "full"
    what = "A model with its LoRA adapter merged in" if merged else "A LoRA adapter"
    return f"""---
base_model: {json.dumps(base)}
library_name: {"peft" if is_lora and not merged else "transformers"}
pipeline_tag: text-generation
tags: [reactune, trl, {training.objective}]
---

# A tool-using student of {base}

{what if is_lora else "A full fine-tune"}, trained with reactune on {training.rows} rows \
({training.trained_tokens:,} trained tokens).
It learnt from {training.sources_in_words}.

It expects the `{student.format}` format, the `{student.strategy}` strategy and the system prompt below, with no
exemplars. `{RECORD_FILE}` holds the same for programs. Stop it after each action, run the tool, and send the
result as the next user turn.

{fence}text
{student.system_prompt}
{fence}

{others}It was trained for this one job. The run's `report.html` says how well it does it.
"""
