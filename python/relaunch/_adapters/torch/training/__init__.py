"""Replays calls that use autograd. docs/internals/training.md describes how."""
