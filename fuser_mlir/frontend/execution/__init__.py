"""The objects that compile and run a fusion."""
