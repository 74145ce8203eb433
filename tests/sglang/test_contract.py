import pytest

from tests.engines.contract import EngineContract


class TestSglangEngine(EngineContract):
    @pytest.fixture
    def engine(self, server):
        return server.engine(takes_turns=True)
