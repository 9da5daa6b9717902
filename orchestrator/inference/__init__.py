"""Using trained models: export, prediction, external sets and explanations."""
