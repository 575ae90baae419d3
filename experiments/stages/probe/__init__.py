"""Can a linear probe read the answer from the activations? It is fitted out of fold, and scored beside baselines."""
