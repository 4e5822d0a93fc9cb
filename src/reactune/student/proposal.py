"""The student that suits this machine. See docs/engines.md."""

from importlib.util import find_spec

from pydantic import BaseModel

from reactune.config.schema import StudentConfig
from reactune.core.errors import InputError

_DEFAULT = StudentConfig().model
# Each has the gigabytes from which it is proposed, for 16-bit weights. On a GPU, LoRA then has room for a long
# conversation. A Mac is short of arithmetic before it is short of memory, so its students are smaller.
BY_DEVICE = {
    "cuda": {
        "Qwen/Qwen3-8B": 40,
        "Qwen/Qwen3-4B-Instruct-2507": 24,
        "Qwen/Qwen3-1.7B": 14,
        "Qwen/Qwen3-0.6B": 10,
    },
    "mps": {"Qwen/Qwen3-1.7B": 20, "Qwen/Qwen3-0.6B": 10},
}


class Proposal(BaseModel):
    model: str
    machine: str

    @property
    def in_words(self) -> str:
        return f"This machine ({self.machine}) can train a stronger student. Set student.model to {self.model}."


def propose_student(student: StudentConfig) -> Proposal | None:
    """None where the default suits the machine, or the user has chosen another."""
    if student.model != _DEFAULT or not find_spec("torch"):
        return None
    from reactune.models import hardware

    try:
        device, dtype = hardware.choose(student)
    except InputError:  # the config names the device of another machine
        return None
    gigabytes = hardware.memory(device)[1] / 1e9
    fitting = [name for name, least in BY_DEVICE.get(device, {}).items() if gigabytes >= least * dtype.itemsize / 2]
    kind = "a GPU with" if device == "cuda" else "a Mac whose GPU may use"
    return Proposal(model=fitting[0], machine=f"{kind} {gigabytes:.0f} GB") if fitting else None
