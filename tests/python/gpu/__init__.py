"""Checks and benchmarks that need a real NVIDIA GPU."""
