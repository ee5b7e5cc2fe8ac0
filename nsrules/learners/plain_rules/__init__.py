"""Plain rules, the default model: each relation has Horn rules grouped into families, and a few prior terms."""
