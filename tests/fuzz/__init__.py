"""Seeded random testing: of fusions against the reference evaluator, and of malformed IR."""
