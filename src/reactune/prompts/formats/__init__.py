"""The ways to write an episode as text."""

from reactune.prompts.formats.base import Format
from reactune.prompts.formats.compact import CompactFormat
from reactune.prompts.formats.json_input import JsonFormat
from reactune.prompts.formats.native import NativeFormat
from reactune.prompts.formats.parallel import ParallelFormat
from reactune.prompts.formats.pause import PauseFormat
from reactune.prompts.formats.react import ReactFormat

FORMATS: dict[str, Format] = {
    "react": ReactFormat(),
    "compact": CompactFormat(),
    "parallel": ParallelFormat(),
    "json": JsonFormat(),
    "pause": PauseFormat(),
    "native": NativeFormat(),
}
