"""What enable() gains on the training steps of whole models."""
