import os
import re
import subprocess
import sys

import pytest

from tests.support.servers import serving
from tests.support.snippets import EXAMPLES


@pytest.mark.slow
def test_the_demo_and_then_serving_its_data(tmp_path):
    environment = os.environ | {"KERNELGATE_DATA_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, EXAMPLES / "demo.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PASSED  rms_norm@1  triton_fused.py" in done.stdout
    assert "smallest failing case  rows=2 cols=1 float32" in done.stdout
    assert re.search(r"^1=? +[\d.]+x .* cpu_\w+\.py", done.stdout, re.MULTILINE)
    with serving(tmp_path, data_dir=tmp_path) as service:
        assert service.client.leaderboard("softmax").entries[0].filename == "cpu_fused.py"
