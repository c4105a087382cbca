from pathlib import Path

import psutil

from workbench.runner import Cancel
from workbench.runner.pool import shared_pool

MODELS = Path(__file__).with_name("models.py")


def place_of(comment, file=MODELS):
    """`models.py:LINE` of the line that holds a comment."""
    lines = file.read_text().splitlines()
    return f"{file.name}:{next(number for number, line in enumerate(lines, 1) if line.endswith(f'# {comment}'))}"


def said(analysis):
    return " ".join(finding.text for finding in analysis.findings)


def workers():
    """This process's descendants, but for the pool's warm servers."""
    pool = shared_pool()
    with pool.lease(Cancel()):
        warm = {server.pid for server in pool._servers.values()}
        return [child for pid in warm for child in psutil.Process(pid).children() if child.pid not in warm]
