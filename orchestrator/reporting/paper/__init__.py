"""Tables and figures for a manuscript, made without a browser."""
