"""The libraries that only some workloads need."""

from importlib.util import find_spec

from workbench.errors import InputError

_EXTRA_OF = {"peft": "lora", "soundfile": "audio", "timm": "timm"}


def require(library: str, user: str) -> None:
    """Refuse `user`, such as "--lora", if the library that it needs is not installed. Nothing is imported."""
    if find_spec(library) is None:
        raise InputError(
            f"{user} needs {library}, which is not installed. "
            f'In the workbench\'s folder, run: pip install ".[{_EXTRA_OF[library]}]"'
        )
