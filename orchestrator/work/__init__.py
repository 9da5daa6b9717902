"""What a worker does. Nothing here needs Ray."""
