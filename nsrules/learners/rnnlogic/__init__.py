"""RNNLogic: a generator proposes chain rules, a reasoner weights them, and EM trains the two in turn.

em          the training loop, which follows a `plan`
generators  distributions over rule bodies
relation    one round of training for one relation, which uses the next three modules
bodies      mines bodies for the warm start, and selects among bodies
grounding   counts the rules' paths on training queries
reasoning   fits the rule weights, and measures each rule's contribution
predictor   the saved model
"""
