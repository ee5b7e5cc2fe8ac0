"""One reader per file format and folder layout."""
