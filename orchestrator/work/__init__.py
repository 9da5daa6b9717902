"""What a worker does. Nothing here needs Ray."""

# Ray starts under another home folder, and this variable keeps the user's.
REAL_HOME = "ORCHESTRATOR_REAL_HOME"
