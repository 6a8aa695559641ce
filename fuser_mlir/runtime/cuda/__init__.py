"""NVRTC, the driver, and launches."""
