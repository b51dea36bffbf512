"""Tests a device without a model: the op sweep and the driver suite."""
