"""The models that `sweep.py` exports, with seeded random weights. Nothing is downloaded."""
