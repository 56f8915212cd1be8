"""From a file to numbered pictures."""
