"""Can the activations answer early? Two readouts are fitted, and compared with simpler ways to stop."""
