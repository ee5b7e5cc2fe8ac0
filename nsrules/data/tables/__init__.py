"""Turn the rows of a table into triples: find the columns, and clean the rows."""
