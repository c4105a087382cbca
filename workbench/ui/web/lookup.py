"""Finds the comparison that a page names. It may have been deleted since the page was drawn."""

from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.results.store import Store


def find(store: Store, name: str) -> str:
    try:
        return store.find(name)
    except InputError as error:  # The store's own message names its folder and a command.
        raise InputError(
            f"There is no comparison {name[:100]}. It may have been deleted. History lists those that are stored."
        ) from error


def load(store: Store, name: str) -> Record:
    return store.load(find(store, name))
