"""Training in PyTorch, on arrays only."""
