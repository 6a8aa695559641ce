"""The open definition, which ops append to, and the script's calls that built it."""
