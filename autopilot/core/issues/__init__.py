"""Issues: their lifecycle, comments and links."""
