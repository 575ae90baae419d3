"""Peak memory. It imports nothing heavy, which would count."""

import resource
import sys


def peak_bytes() -> int:
    """Returns the most memory that this process, or a child of it, has held."""
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else peak * 1024
