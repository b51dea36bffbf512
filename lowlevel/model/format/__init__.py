"""The .tflite file: verifying, reading and writing it."""
