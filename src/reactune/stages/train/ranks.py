"""Training under torchrun or accelerate launch.

Rank 0 does all that a single process would. The others read no config, load no tools and take no lock: they wait for
one job from it, and help with the steps.
"""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

# Rank 0 may filter and tokenise for far longer than NCCL would wait.
_LONGEST_WAIT = timedelta(hours=12)
_handed_out: list[Any] = []


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def on_this_node() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if world_size() > 1 else 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def is_sharded() -> bool:
    """Whether `accelerate launch` asks for FSDP."""
    return os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"


def is_follower() -> bool:
    return world_size() > 1 and os.environ["RANK"] != "0"


@cache
def _channel() -> Any:
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(distributed.destroy_process_group)
    return distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)


def _broadcast(job: Any) -> Any:
    from torch import distributed

    parcel = [job]
    distributed.broadcast_object_list(parcel, group=_channel())
    return parcel[0]


@contextmanager
def leading() -> Iterator[None]:
    """Let the followers go if no job is handed out, as when the student is up to date or the config is wrong."""
    _handed_out.clear()
    if world_size() > 1:
        _channel()
    try:
        yield
    finally:
        if not _handed_out:
            hand_out(None)


def hand_out(job: Any) -> None:
    if world_size() > 1:
        _handed_out.append(_broadcast(job))


def wait_for_job() -> Any:
    """None if there is nothing to train."""
    return _broadcast(None)


def on_any_rank(flag: bool) -> bool:
    if world_size() == 1:
        return flag
    import torch

    count = torch.tensor(int(flag))
    torch.distributed.all_reduce(count, group=_channel())
    return bool(count)
