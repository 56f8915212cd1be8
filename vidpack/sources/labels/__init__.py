"""Label files: decoded in `text`, read by one module a format, joined to videos in `assembly`."""
