"""Loading weights in the form that the hardware multiplies fastest, and noticing edits to them."""
