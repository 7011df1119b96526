import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
pytest.register_assert_rewrite("support")
torch.set_num_threads(1)
