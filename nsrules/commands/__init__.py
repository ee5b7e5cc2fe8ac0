"""What users do with a model, whatever its method."""
