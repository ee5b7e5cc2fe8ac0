"""What a clause is, how it is counted, and the files and languages that rules are written in."""
