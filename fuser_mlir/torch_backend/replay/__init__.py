"""Makes the repeated calls of a host function cheap, by preparing it or by capturing it."""
