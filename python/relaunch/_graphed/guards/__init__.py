"""Finds what a function reads besides its arguments, so that each hit can check it."""
