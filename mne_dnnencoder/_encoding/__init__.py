"""Encoders and their cross-validation."""
