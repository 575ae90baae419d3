"""How does the answer move along the trace? R(t) is the share of forced answers that take the reading at cut t."""
