"""Owned handles on the TFLite interpreter, its delegates and LiteRT's compiled models."""
