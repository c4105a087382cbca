"""The first fork server, from which all others and every worker descend."""

import sys
from multiprocessing.connection import Connection

from workbench.engine.worker.forks import answer_requests, die_with_parent

if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]))
    answer_requests(Connection(int(sys.argv[1])))
