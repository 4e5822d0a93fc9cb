"""Choosing the device and precision."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from reactune.config.schema import ModelConfig
from reactune.core.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OMP_PAUSE_SOFT = 1
_KERNELS_KEPT = 64  # enough for the shapes of one training step
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_OUT_OF_MEMORY = ("out of memory", "Invalid buffer size", "can't allocate memory", "not enough memory", "ALLOC_FAILED")


def choose(config: ModelConfig) -> tuple[str, torch.dtype]:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(name for name in present if present[name]) if config.device == "auto" else config.device
    if not present[device]:
        raise InputError(f"device is set to {device}, but torch finds no such device here")
    if config.dtype != "auto":
        return device, getattr(torch, config.dtype)
    return device, torch.bfloat16 if _fast_at_bf16(device) else torch.float32


def _fast_at_bf16(device: str) -> bool:
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device == "mps":  # M1 and M2 only emulate it, but a Mac is shorter of memory than of arithmetic
        return bool(torch.backends.mps.is_macos_or_newer(14, 0))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel and faulting it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)


def limit_kernel_caches() -> None:
    """oneDNN, and torch's layer over it, each keep 1,024 kernels, and every length of row needs its own."""
    for variable in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(variable, str(_KERNELS_KEPT))


def memory(device: str) -> tuple[int, int]:
    """The bytes that this process holds there, and that there are. What a step frees stays held for the next."""
    if device == "cuda":
        return torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[1]
    if device == "mps":
        return torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
    return psutil.Process().memory_info().rss, min([psutil.virtual_memory().total, *_group_limits()])


def _group_limits() -> Iterator[int]:
    """A container or a Slurm job is killed at its own limit, whatever the machine has."""
    with suppress(OSError):
        own = Path(_OWN_GROUPS.read_text().rpartition("::/")[2].strip())
        for group in own, *own.parents:
            with suppress(OSError, ValueError):  # it may say "max"
                yield int((_GROUPS / group / "memory.max").read_text())


def capacity(device: str) -> int:
    """The bytes that this process may come to hold there. On a GPU, other processes keep what they have."""
    if device == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    return memory(device)[1]


def release_memory() -> None:
    """The next model may need all that the last one had."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error of its own for it. MPS and the CPU's allocator raise a plain one."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)


def dismiss_workers() -> None:
    """End this thread's OpenMP workers, before another thread computes. They come back when they are next needed.

    With more workers than cores, idle ones included, GNU OpenMP sleeps after every operation and is slow to wake.
    """
    if platform.system() == "Linux":
        with suppress(AttributeError):  # a torch that was built without OpenMP
            ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)
