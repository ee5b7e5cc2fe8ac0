"""The four methods on the academic graph, which is small enough to check every figure by hand."""
