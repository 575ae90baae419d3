"""The standard suite: steer the reading's direction from a fork in a trace, and see what is stated and answered.

`compute.py` is the main path. `forks.py` says where traces are forked, `arms.py` what is done there, `sites.py` which
heads and MLPs are tried, and `evaluation.py` turns the outcomes into the `result.py` that `section.py` shows.
"""
