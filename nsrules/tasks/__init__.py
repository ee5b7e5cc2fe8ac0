"""What users do with a learned model, for any method. Nothing here needs torch."""
