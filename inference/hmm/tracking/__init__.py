"""The tracking model's sampler, its fit and checkpoint, and the choice between the baselines."""
