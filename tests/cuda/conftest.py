from tests.bridge.conftest import _installed_bridge  # noqa: F401
