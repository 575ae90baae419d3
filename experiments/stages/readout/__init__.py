"""The stage readout."""
