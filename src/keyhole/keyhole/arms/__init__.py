"""The arm contract, and the simulated arms."""
