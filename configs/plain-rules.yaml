# The default method. Whatever is not set follows from the graph, the time budget and validation data.
method: plain-rules
