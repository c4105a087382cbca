from tests.ort.conftest import _installed_bridge  # noqa: F401
