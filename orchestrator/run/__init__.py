"""The loop of run and resume, and check."""
