"""Comparisons on disk. Each is a folder that can be copied or deleted alone, and holds no pickle.

    comparisons/20261225-093000-4f2a/    the id: the start in UTC, and four random hexadecimal digits
      record.json                        a `Record`, replaced atomically as the run goes
      label.txt  summary.json            the user's label; a cache for lists, rebuilt when missing
      running.lock                       held while it runs; a `running` record without it reads as `interrupted`
      variants/0/                        log.txt, trace.json and STAGE.onnx, by position in the experiment
    queue.lock                           held by the one comparison that may run

One that cannot be read is listed as `unreadable`, and affects no other.
"""

from workbench.results.store.files import Folder, write_atomically
from workbench.results.store.store import Store, Summary

__all__ = ["Folder", "Store", "Summary", "write_atomically"]
