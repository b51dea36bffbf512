"""The samples to try on a model, and what each must give."""
