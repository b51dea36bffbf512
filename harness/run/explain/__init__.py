"""Says why: why a model was refused, why an op ran on the CPU, and which known fault a failure looks like."""
