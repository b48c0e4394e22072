"""Runs a check in a forked child."""

import os
import signal
import warnings


def in_child(action):
    """Whether `action` returns true in a forked process."""
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        try:
            os._exit(0 if action() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0
