"""The ways to write an episode as text."""

from reactune.agent.formats.base import Format
from reactune.agent.formats.json_input import JsonFormat
from reactune.agent.formats.native import NativeFormat
from reactune.agent.formats.pause import PauseFormat
from reactune.agent.formats.react import ReactFormat

FORMATS: dict[str, Format] = {
    "react": ReactFormat(),
    "json": JsonFormat(),
    "pause": PauseFormat(),
    "native": NativeFormat(),
}
