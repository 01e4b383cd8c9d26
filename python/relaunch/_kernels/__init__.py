"""Turns shared libraries, C functions and source text into kernels."""
