"""The ways to write an episode as text."""

from reactune.agent.formats.base import Format
from reactune.agent.formats.react import ReactFormat

FORMATS: dict[str, Format] = {"react": ReactFormat()}
