import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KEYROW_TEST_DATA"):
        pytest.skip("KEYROW_TEST_DATA does not name a folder of real click logs")
    return Path(os.environ["KEYROW_TEST_DATA"])
