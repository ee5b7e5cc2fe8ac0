"""The kernels that walk given rule bodies: for plain rules, RNNLogic and listed Horn rules."""
