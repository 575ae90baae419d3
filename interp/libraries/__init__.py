"""TransformerLens and nnsight on a Reasoner's own weights."""
