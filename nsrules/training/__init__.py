"""What all learners share: a run's data, batches, clock, cost models, checkpoints and validation."""
