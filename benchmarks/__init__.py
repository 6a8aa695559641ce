"""Benchmarks of fuser-mlir beside other compilers."""
