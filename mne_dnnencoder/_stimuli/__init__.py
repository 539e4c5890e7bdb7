"""Stimuli, their features, and noises."""
