import pytest

from harness_s.engines.local import LocalEngine
from tests.engines.contract import EngineContract


class TestLocalEngine(EngineContract):
    @pytest.fixture
    def engine(self):
        return LocalEngine(device="cpu")
