"""What draws of a log-linear model or a network say of the cells' rates."""
