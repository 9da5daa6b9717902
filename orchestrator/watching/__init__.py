"""Shows a run while it goes on: in trackers, and on its page. Neither can stop it."""
