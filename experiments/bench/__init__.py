"""The benchmarks: `runner` for the command `bench`, `probe`, `readout`, and `scale` for sweeps and large runs."""
