"""Converting one video, and the processes that do it."""
