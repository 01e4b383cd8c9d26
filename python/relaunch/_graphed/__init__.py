"""What is behind graphed, eager and GraphCache."""
