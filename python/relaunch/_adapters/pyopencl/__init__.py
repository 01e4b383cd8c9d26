"""The adapter for PyOpenCL."""
