"""Backbones, heads, losses and the loop. Nothing here needs Ray or a study."""

# Raise this whenever a change makes the same settings give other predictions.
TRAINING_VERSION = 1
# Where scoring runs the backbone, learning curves get a point this often, and one at the end.
CURVE_EPOCHS = 5
