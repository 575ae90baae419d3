"""The one hash that names things and orders them at random, alike on every machine."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
