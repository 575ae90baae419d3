"""Where a model runs: here, on a server or behind an API."""
