"""`bench` and `bench-probe`: one job through this package and through the alternatives, on one machine."""
