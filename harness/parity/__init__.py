"""One model on one backend: the trial, its pieces, what they prove, and the decision."""
