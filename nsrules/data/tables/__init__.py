"""From the rows of a table to triples: finding the columns, and cleaning the rows."""
