"""Comparisons on disk. docs/results.md describes the layout."""

from workbench.results.store.files import Folder, write_atomically
from workbench.results.store.store import Store, Summary

__all__ = ["Folder", "Store", "Summary", "write_atomically"]
