"""Adding tests of attributes and facts to rules, where they reduce the residual errors."""
