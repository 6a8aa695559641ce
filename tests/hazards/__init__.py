"""Kinds of fault that recur in GPU fusion compilers, each with inputs that would expose it."""
