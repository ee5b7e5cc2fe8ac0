"""A run's data, clock and checkpoints, and a file or folder for each learner."""
