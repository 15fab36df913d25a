"""Locks between processes, which may run on several machines that share a disk."""

from pathlib import Path

from filelock import SoftFileLease

# The holder renews its lease every ten seconds, so a busy disk may delay two renewals without harm.
LEASE_SECONDS = 30.0


def lock(path: Path) -> SoftFileLease:
    """A context manager that one thread of one process holds at a time. The file `path` exists while it is held.

    The lock is a lease: whoever waits takes it over once its holder has stopped renewing it. A `FileLock` would not
    do. On a cluster's disk without `flock`, one that a killed process held stays locked for the other machines.
    """
    return SoftFileLease(path, lease_duration=LEASE_SECONDS)
