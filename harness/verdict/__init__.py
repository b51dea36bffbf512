"""Decides whether a backend's outputs are right: the judge, its figures and its diagnoses."""
