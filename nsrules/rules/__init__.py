"""Rules and rulebooks: apply, count, explain, read and write. Nothing here needs torch."""
