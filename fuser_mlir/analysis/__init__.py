"""Facts about a fusion. Nothing here changes the IR."""
