"""One study on many models, or on many machines."""
