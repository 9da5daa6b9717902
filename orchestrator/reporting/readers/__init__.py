"""People's hard labels, compared with a model on the films that both read."""
