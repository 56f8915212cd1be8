"""Finding videos and their labels."""
