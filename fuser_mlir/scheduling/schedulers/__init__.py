"""Each file here holds one automatic scheduler."""
