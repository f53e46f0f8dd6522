"""The published networks. Each recipe's epoch schedule is scaled to the run's training budget."""
