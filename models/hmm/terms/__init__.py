"""The terms whose sum is an HMM's linear predictor."""
