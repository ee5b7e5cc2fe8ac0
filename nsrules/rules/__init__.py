"""Horn clauses: their representation, counting, parsing, printing and export."""
