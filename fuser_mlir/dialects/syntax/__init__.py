"""All the dialects share this op syntax and these attributes."""
