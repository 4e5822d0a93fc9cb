import os
import re
import subprocess

import pytest

from tests.servers import program
from tests.support import ROOT


@pytest.mark.slow
def test_the_gpu_check_passes_at_a_tiny_size_with_no_model_at_hand(tmp_path):
    command = [program("make"), "-C", ROOT, "gpu-check", "OPTIONS=--tiny"]
    for name in "openai", "anthropic", "pytest":  # a user has only reactune's own dependencies
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError")
    variables = os.environ | {"HF_HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall("^ok: (.*?):", result.stdout, re.M)[1:5] == ["greedy parity", "probabilities", "LoRA", "QLoRA"]
    assert result.stdout.count("tokens by lora") == 2 and "tokens by qlora" in result.stdout
    assert result.stdout.count("times as fast") == 2
