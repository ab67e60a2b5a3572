"""Each architecture's data, losses and optimizers."""
