"""Adding tests of attributes and facts to rules, where the residual errors call for them."""
