"""Export a plain-rules model as one SQL query, for DuckDB and Spark."""
