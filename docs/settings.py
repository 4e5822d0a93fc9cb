"""Write configuration.md from the schema: python docs/settings.py"""

import ast
import inspect
import json
from collections.abc import Iterator
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic_core import PydanticUndefined, to_jsonable_python

from reactune.benchmarks.files import BenchmarkConfig
from reactune.config import schema
from reactune.config.plugins import GROUP

PAGE = Path(__file__).with_name("configuration.md")
_OPENING = """\
# Configuration

<!-- Written by settings.py. Edit the docstrings of the settings, and run that. -->

A config is a YAML file of up to a million characters, without aliases. Its paths are relative to the file.
`--set section.key=value` overrides a setting. An unknown key is an error that suggests the right one.

## The settings that most users need

| setting | set it to |
|---|---|
| `env.logs` | your [logged conversations](logs.md). With those, you need nothing else. |
| `env.columns` | your own names for the fields of a log or a tasks file |
| `env.tools`, `env.tasks`, `env.instructions` | the files of [an agent whose tools can run](your-agent.md) |
| `score.method` | how to [tell a right answer](your-agent.md#scoring) |
| `teacher.model`, `teacher.base_url`, `teacher.key_variable` | the [teacher](your-agent.md#teachers) |
| `teacher.budget` | the most that it may cost, at `teacher.input_price` and `teacher.output_price` |
| `student.model` | the [model to train](students.md#which-model) |
| `env.redact` | a function that [hides private text](your-agent.md#privacy) before it is stored |

The rest of this page lists every setting. Those with the default `auto` are
[chosen for you](students.md#what-is-chosen-for-you).

## Top level
"""
_AUTO = "[`auto`](students.md#what-is-chosen-for-you)"
_VARIANTS = """\
More students, trained on the same episodes. Each becomes the arm `student-NAME`, and has the main student's settings
where it sets none.

```yaml
variants:
  no-tools: {strategy: standard}
```"""

Settings = type[schema.Section]


def _meanings(settings: Settings) -> dict[str, str]:
    """The docstring under each field. Pydantic could read them, but would at every start."""
    found = {}
    for kind in reversed([one for one in settings.__mro__ if issubclass(one, schema.Section)]):
        [definition] = ast.parse(inspect.getsource(kind)).body
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    inner = () if get_origin(annotation) is dict else get_args(annotation)
    return tuple(choice for one in inner for choice in _choices(one))


def _default(value: Any) -> str:
    if value is PydanticUndefined:
        return "required"
    value = to_jsonable_python(value)
    return "" if value in (None, "", [], {}) else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _table(settings: Settings, names: list[str] | None = None) -> str:
    rows, meanings = ["| key | default | meaning |", "|---|---|---|"], _meanings(settings)
    for name in names or settings.model_fields:
        field = settings.model_fields[name]
        choices = ", ".join(f"`{one}`" for one in _choices(field.annotation))
        default = _AUTO if name in settings.derived_settings() else _default(field.default)
        rows.append(f"| `{name}` | {default} | {meanings[name]}{f' Choices: {choices}.' * bool(choices)} |")
    return "\n".join(rows)


def _beyond(settings: Settings, base: Settings) -> str:
    return _table(settings, [name for name in settings.model_fields if name not in base.model_fields])


def _parts() -> Iterator[str]:
    shared = {
        "env": [_table(schema.ToolsConfig), "### env.mcp.NAME", _table(schema.McpServer), *_benchmarks()],
        "teacher": [_table(schema.TeacherConfig)],
        "judge": ["It has the teacher's settings, and:", _beyond(schema.JudgeConfig, schema.TeacherConfig)],
        "user": ["It has the teacher's settings, and:", _beyond(schema.UserConfig, schema.TeacherConfig)],
        "variants": [_VARIANTS, _table(schema.VariantConfig)],
    }
    top = list(_meanings(schema.Config))
    yield _table(schema.Config, top)
    for name, field in schema.Config.model_fields.items():
        if name not in top:
            yield f"## {name}"
            yield from shared.get(name) or [_table(type(field.default))]


def _benchmarks() -> Iterator[str]:
    yield from ("### env, for a public benchmark", _beyond(BenchmarkConfig, schema.EnvSettings))
    for point in sorted(entry_points(group=GROUP), key=lambda one: one.name):
        if point.module.startswith("reactune."):
            settings = point.load().Settings
            base = BenchmarkConfig if issubclass(settings, BenchmarkConfig) else schema.EnvSettings
            yield from (f"### env, with `name: {point.name}`", _beyond(settings, base))


def page() -> str:
    return f"{_OPENING}\n" + "\n\n".join(_parts()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
