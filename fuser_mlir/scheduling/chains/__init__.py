"""These are the parts of the scheduler for chains of products, such as attention."""
