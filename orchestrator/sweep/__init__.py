"""The sweep file: its schema, presets, configurations and their keys."""
