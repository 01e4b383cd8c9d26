"""What relaunch.transformers is made of."""
