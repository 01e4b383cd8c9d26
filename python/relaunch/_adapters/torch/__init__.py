"""The adapter for PyTorch. This file imports nothing, so that `Pool` needs no PyTorch."""
