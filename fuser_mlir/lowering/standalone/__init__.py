"""The kernels of scans, sorts and scatters."""
