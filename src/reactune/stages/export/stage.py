"""Writing an export. None of this runs the user's code, and a model's folder holds no episode."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import RootModel

from reactune.config.schema import Config
from reactune.core.errors import InputError, did_you_mean
from reactune.core.files import file_digest, read_record, write_record, write_text
from reactune.core.messages import Message
from reactune.core.secrets import without_places
from reactune.envs.base import Env
from reactune.prompts.escaping import Escaper
from reactune.providers.openai_chat import write_chat
from reactune.rollout.context import RunContext
from reactune.stages.export.ollama import modelfile
from reactune.store.folder import RunFolder
from reactune.student.card import RECORD_FILE, Student
from reactune.student.model_card import model_card
from reactune.student.setup import training_agent
from reactune.student.training_set import training_episodes

TARGETS = ("merged", "gguf", "ollama", "messages")
PRECISIONS = ("f16", "q8_0", "q4_0")
_MANIFEST, _DRAFT = ".exported.json", ".reactune-draft-"
_Manifest = RootModel[dict[str, str]]


def export(run: RunContext, target: str, *, out: Path | None, quantize: str | None, variant: str | None) -> Path:
    """Return the file or folder to hand to the other program."""
    config, env, folder = run.config, run.env, run.folder
    if target not in TARGETS:
        raise InputError(f"There is no export {target!r}. {did_you_mean(target, TARGETS)}")
    precision = (quantize or "f16").lower()
    if precision not in PRECISIONS:
        raise InputError(
            f"There is no quantisation {quantize!r}. Choose from: {', '.join(PRECISIONS)}. "
            "For another, run llama-quantize on the f16 file."
        )
    if quantize and target not in ("gguf", "ollama"):
        raise InputError("--quantize goes with --to gguf or --to ollama")
    out = out or folder.exports / "-".join(filter(None, [variant, target]))
    if out.is_file() or out.resolve() in (folder.path.resolve(), folder.student(variant).resolve()):
        raise InputError(f"{out} cannot take an export. Name a folder of its own.")
    student = None if target == "messages" else Student.load(folder.student(variant))
    chats = () if student else _chats(run, variant)
    out.mkdir(parents=True, exist_ok=True)
    for killed in out.glob(f"{_DRAFT}*/"):  # or its gigabytes would be passed on with the model
        shutil.rmtree(killed)
    # A failure halfway leaves an earlier export as it was.
    with TemporaryDirectory(dir=out, prefix=_DRAFT) as work:
        draft = Path(work)
        if student:
            name = _write_model(student, folder.student(variant), config, env, target, precision, draft)
            write_record(draft / RECORD_FILE, _shareable(student))
        else:
            write_text(draft / (name := "messages.jsonl"), chats)
        _move_in(draft, out, folder)
    return out / name


def _shareable(student: Student) -> Student:
    names = {key: name and without_places(name) for key, name in student if key in ("base_model", "chosen_by")}
    return student.model_copy(update=names | {"question_digests": []})


def _move_in(draft: Path, out: Path, folder: RunFolder) -> None:
    """Only a file that an earlier export left as it is now may be replaced."""
    manifest, new = out / _MANIFEST, {file.name: file_digest(file) for file in draft.iterdir()}
    written = read_record(manifest, _Manifest).root if manifest.exists() else {}
    there = (out / name for name in new if (out / name).exists())
    for file in [one for one in there if file_digest(one) not in (written.get(one.name), new[one.name])]:
        if not out.resolve().is_relative_to(folder.exports.resolve()):
            raise InputError(
                f"{file} is not as an export left it, and would be replaced. Move it, or use another --out."
            )
        folder.set_aside(file)
    write_record(manifest, _Manifest(written | new))
    for name in new:
        (draft / name).replace(out / name).chmod(manifest.stat().st_mode)  # safetensors lets only the owner read


def _write_model(
    student: Student, weights: Path, config: Config, env: Env, target: str, precision: str, out: Path
) -> str:
    from reactune.models.downloads import download
    from reactune.models.gguf_file import usual_context, write_gguf
    from reactune.models.weights import end_tokens, is_multimodal, load_merged
    from reactune.stages.export.model_config import restore_published_keys

    network, template = load_merged(student.model(config), weights)
    if target == "merged":
        network.generation_config.eos_token_id = end_tokens(network.generation_config, template)
        (network.bfloat16() if config.student.dtype == "bfloat16" else network).save_pretrained(out)
        restore_published_keys(out / "config.json", student.base_model, student.revision)
        if is_multimodal(network.config):  # which no server loads without the settings for its other inputs
            for file in download(student.base_model, student.revision).glob("*processor_config.json"):
                shutil.copyfile(file, out / file.name)
        template.tokenizer.chat_template = template.pinned_source
        template.tokenizer.save_pretrained(out)
        write_text(out / "README.md", model_card(student, merged=True))
        return ""
    name = f"student-{precision}.gguf"
    if target == "ollama":
        prompt = student.agent(env, config, student.learnt_tools).prompt
        context = config.agent.context_tokens or usual_context(network)
        write_text(out / "Modelfile", modelfile(name, template, prompt, context, config.agent.max_reply_tokens))
    write_gguf(network, template, precision, out / name)
    return "Modelfile" if target == "ollama" else name


def _chats(run: RunContext, variant: str | None) -> Iterator[str]:
    if not run.folder.kept.exists():
        raise InputError(f"{run.folder.path} has no kept episodes. Run `reactune filter` first.")
    prompts, escaper = training_agent(run, variant)[0].prompts.values(), Escaper()
    chats = (
        write_chat(messages, escaper, weights=True)
        for episode in training_episodes(run.config, run.folder, variant)
        for prompt in prompts
        if (messages := _up_to_the_last_target(prompt.messages(episode, prompt.method.steps(episode))))
    )
    return (json.dumps(chat, ensure_ascii=False) + "\n" for chat in chats)


def _up_to_the_last_target(messages: list[Message]) -> list[Message]:
    """Nothing is learnt from what follows, and some trainers refuse a chat that does not end in a reply."""
    targets = [end for end, one in enumerate(messages, 1) if one.role == "assistant" and one.trained]
    return messages[: max(targets, default=0)]
