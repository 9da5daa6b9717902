"""Backbones, their weights, heads and the classifier."""
