"""Measures how far a backend's results lie from eager's. experiment/tolerance.py says how far is too far."""
