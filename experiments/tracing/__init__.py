"""Making a run's traces, and adding to them."""

from secondthoughts.experiments.tracing.routes import trace

__all__ = ["trace"]
