"""How does the answer move along the trace? R(t) is the share of pragmatic or correct forced answers at cut t."""
