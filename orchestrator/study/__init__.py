"""What is stored, and its format."""
