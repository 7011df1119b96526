import pytest
import torch
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
