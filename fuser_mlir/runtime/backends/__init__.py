"""A backend runs plans on one kind of array. There is one to a file."""
