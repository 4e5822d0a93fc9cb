"""A Modelfile whose Go template writes the very text that the student was trained on."""

import json

from reactune.core.errors import InputError
from reactune.core.messages import Message
from reactune.models.template import ChatTemplate
from reactune.prompts.call_text import calls_as_text
from reactune.prompts.prompt import Prompt

_MARK = "zqmark"
_TEMPLATE = """\
{{{{- {opening} }}}}{{{{ if .System }}}}{{{{ .System }}}}{{{{ else }}}}{{{{ {system} }}}}{{{{ end }}}}
{{{{- $last := "system" }}}}
{{{{- range .Messages }}}}{{{{ if ne .Role "system" }}}}
  {{{{- if eq .Role "assistant" }}}}{{{{ {before_reply} }}}}
  {{{{- else if eq $last "system" }}}}{{{{ {before_first} }}}}
  {{{{- else }}}}{{{{ {before_later} }}}}{{{{ end }}}}
  {{{{- .Content }}}}{{{{ $last = .Role }}}}
{{{{- end }}}}{{{{ end }}}}
{{{{- if ne $last "assistant" }}}}{{{{ {cue} }}}}{{{{ end }}}}"""


def modelfile(weights: str, template: ChatTemplate, prompt: Prompt, context: int, max_reply_tokens: int) -> str:
    if prompt.shared[0].tools and template.has_tool_calls:
        raise InputError(
            "A Modelfile cannot be written for a template's own tool calls. Export --to gguf for llama.cpp, "
            "or train with student.format set to react."
        )
    pieces = _between_turns(template, 1)
    if len(pieces) != 5 or _between_turns(template, 2) != [*pieces[:4], *pieces[2:]]:
        raise InputError("This chat template has no equal in Ollama's syntax. Export --to gguf for llama.cpp.")
    texts = dict(zip(("opening", "before_first", "before_reply", "before_later", "cue"), pieces, strict=True))
    texts["system"] = template.escaper.text(calls_as_text(prompt.shared)[0].content)
    # As Go strings, in which neither braces nor quotes mean anything.
    go_template = _TEMPLATE.format(**{name: json.dumps(text, ensure_ascii=False) for name, text in texts.items()})
    stops = [template.tokenizer.decode([template.end_of_turn]), *prompt.form.stop]
    lines = [
        f"FROM ./{weights}",
        f'TEMPLATE """{go_template}"""',
        *_system_line(texts["system"]),
        *(f'PARAMETER stop "{stop}"' for stop in stops),
        f"PARAMETER num_ctx {context}",
        f"PARAMETER num_predict {max_reply_tokens}",
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",  # its default punishes copying from an observation, which is the job
    ]
    return "\n".join(lines) + "\n"


def _system_line(system: str) -> list[str]:
    """For Ollama 0.30 and later, which ignores TEMPLATE. A Modelfile has no way to escape its own quotes."""
    return [] if '"""' in system or system.endswith('"') else [f'SYSTEM """{system}"""']


def _between_turns(template: ChatTemplate, replies: int) -> list[str]:
    """What the template writes around the turns of a chat with this many replies."""
    roles = ["system", "user", *["assistant", "user"] * replies]
    chat = [Message.model_validate({"role": role, "content": _MARK}) for role in roles]
    return template.prompt_text(chat).split(_MARK)
