"""`python -m benchmarks.branches LOG`: how many times its own tokens a conversation costs under Qwen3's template.

The tokenizer is SmolLM3's, which has the same control tokens. See docs/results.md.
"""

import sys
from statistics import median
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer

import reactune
from benchmarks.shapes import QWEN3_CHAT
from reactune.models.template import ChatTemplate
from reactune.run import Run
from reactune.student.rows import episode_rows
from reactune.student.setup import training_agent
from reactune.student.training_set import kept_episodes

TOKENIZER = "HuggingFaceTB/SmolLM3-3B"
SETTINGS = {
    "the defaults": {},
    "the logged prompt and native calls": {"train.prompt": "full", "agent.format": "native"},
}


def counts(log, settings):
    """For each kept conversation: its tokens, those of its separate rows, and those of its branched row."""
    template = ChatTemplate(AutoTokenizer.from_pretrained(TOKENIZER, chat_template=QWEN3_CHAT))
    with TemporaryDirectory() as folder:
        reactune.import_log(log, out=folder, settings=settings | {"student.model": TOKENIZER}, quiet=True)
        reactune.filter(folder, quiet=True)
        with Run.reopen(folder, None, quiet=True) as run:
            agent = training_agent(run, None)[0]
            for episode in kept_episodes(run.config, run.folder):
                separate, trees = (
                    episode_rows(episode, agent, template, max_branched=n).rows for n in (0, sys.maxsize)
                )
                yield len(separate[-1].labels), *(sum(len(row.labels) for row in rows) for rows in (separate, trees))


if __name__ == "__main__":
    for name, settings in SETTINGS.items():
        found = list(counts(sys.argv[1], settings))
        whole, separate, branched = map(sum, zip(*found, strict=True))
        each = sorted(tree / tokens for tokens, _, tree in found)
        print(
            f"With {name}: {len(found)} conversations, {whole:,} tokens. Separate rows: {separate / whole:.1f} times. "
            f"Branched: {branched / whole:.2f} times (each {each[0]:.2f} to {each[-1]:.2f}, median {median(each):.2f})."
        )
