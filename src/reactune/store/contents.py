"""What files held, where a fingerprint needs more than their names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, PrivateAttr

from reactune.core.files import file_digest
from reactune.core.text import digest
from reactune.store.cache import built_once

_WORTH_CACHING = 2**26
_OF_A_MODEL = ("*.safetensors", "*.bin", "config.json", "tokenizer*", "chat_template.*")


class Contents(BaseModel):
    weights: dict[str, str] = {}
    """By model folder, as last seen, so that a run outlives its teacher's folder."""
    at_upgrade: list[str] = []
    """Format 1 hashed none of these. What was there when a run left that format counts only once it changes."""
    _looked_at: set[str] = PrivateAttr(set())

    def counting(self, content: str | None) -> list[str]:
        return [content] if content and content not in self.at_upgrade else []

    def of_weights(self, name: str | None) -> list[str]:
        """Nothing for a model on the hub, which has its revision."""
        if name and name not in self._looked_at and Path(name).is_dir():
            self.weights[name] = files_digest(sorted({file for one in _OF_A_MODEL for file in Path(name).glob(one)}))
        self._looked_at.add(name or "")
        return self.counting(self.weights.get(name or ""))


def files_under(paths: Iterable[Path], *, apart_from: Sequence[Path] = ()) -> list[Path]:
    """Without those that programs leave lying about."""
    return [
        file
        for path in paths
        for file in (path, *sorted(path.rglob("*")))
        if file.is_file()
        and not any(part.startswith(".") or part == "__pycache__" for part in file.relative_to(path).parts)
        and not any(file.is_relative_to(other) and not path.is_relative_to(other) for other in apart_from)
    ]


def files_digest(files: Sequence[Path]) -> str:
    """Large files are read again only when their size or time has changed."""

    def read() -> str:
        return digest([[file.name, file_digest(file)] for file in files])

    marks = [(file.resolve(), file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    if sum(size for *_, size in marks) < _WORTH_CACHING:
        return read()
    return (
        built_once(f"digest-{digest(marks)}", lambda new: (new / "digest").write_text(read())) / "digest"
    ).read_text()
