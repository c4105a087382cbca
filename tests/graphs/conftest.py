import pytest


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    from tests.graphs.training import train

    return train(tmp_path_factory.mktemp("trained"))
