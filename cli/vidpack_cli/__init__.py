"""The vidpack command."""
