"""Making a run's traces, and adding to them. Importing it needs no torch."""

from secondthoughts.experiments.tracing.generating import dry_run, locked, trace

__all__ = ["dry_run", "locked", "trace"]
