"""Which libraries and which model files a run used."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from reactune.config.schema import Config
from reactune.models.downloads import local_models

_LIBRARIES = ("reactune", "torch", "transformers", "trl", "peft", "datasets", "tantivy")


def provenance(config: Config) -> dict[str, dict[str, str]]:
    # A host that only records has few of these libraries.
    versions, revisions = dict(config.provenance.get("versions", {})), dict(config.provenance.get("revisions", {}))
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    for name, revision in local_models(config):
        # A folder's path is no hub name, and has no revision.
        with suppress(ValueError):
            if isinstance(file := try_to_load_from_cache(name, "config.json", revision=revision), str):
                revisions[name] = Path(file).parent.name
    return {"versions": versions, "revisions": revisions}
