"""`bench`: one job through this engine and through the alternatives, in turn, on one machine."""
