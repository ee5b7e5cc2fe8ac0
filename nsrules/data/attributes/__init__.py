"""Entity attributes: collect their cells from any source, infer their types, and prepare them for a model."""
