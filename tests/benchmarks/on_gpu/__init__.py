"""Benchmarks that need a real NVIDIA GPU. They drive our programs through `tests/python/gpu`."""
