"""Plain rules: for each relation, one list of Horn rules in families, with a few prior terms."""
