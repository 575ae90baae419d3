"""The scripts that the engine runs: thinking, forcing answers and replaying stored traces."""
