import os
import re
import subprocess

import pytest

from tests.servers import program
from tests.support import ROOT


@pytest.mark.slow
def test_the_gpu_check_passes_at_a_tiny_size_with_no_model_at_hand(tmp_path):
    command = [program("make"), "-C", ROOT, "gpu-check", "OPTIONS=--tiny"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HOME": str(tmp_path)})
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall("^ok: (.*?):", result.stdout, re.M)[1:4] == ["greedy parity", "LoRA", "QLoRA"]
    assert result.stdout.count("tokens by lora") == 2 and "tokens by qlora" in result.stdout
    assert result.stdout.count("times as fast") == 2
