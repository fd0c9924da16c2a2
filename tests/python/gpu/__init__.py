"""Checks that need a real NVIDIA GPU."""
