"""What loading a network does to the process."""

import os
import subprocess
import sys

import pytest
import torch

from reactune.config.schema import ModelConfig
from reactune.models import hardware

MANY_LENGTHS = """
import sys, psutil, torch
from reactune.models.weights import load_network

load_network(sys.argv[1], None, torch.bfloat16)
weight, held = torch.zeros(1024, 1024, dtype=torch.bfloat16), []
for length in range(800, 300, -1):
    torch.nn.functional.linear(weight[:length], weight)
    held.append(psutil.Process().memory_info().rss)
print(held[-1] - held[100])
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_each_new_length_of_row(tiny_model):
    if hardware.choose(ModelConfig(device="cpu"))[1] != torch.bfloat16:
        pytest.skip("this processor has no bf16 kernels")
    variables = {name: value for name, value in os.environ.items() if not name.endswith("CACHE_CAPACITY")}
    command = [sys.executable, "-c", MANY_LENGTHS, tiny_model]
    assert int(subprocess.run(command, env=variables, capture_output=True, check=True).stdout) < 50e6
