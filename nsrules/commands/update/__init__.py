"""Changing a model's facts and rules without learning it again.

`given` reads the facts, `facts` changes the data, and `stale` tells which probabilities that outdates. `rules` removes
and adds rules, and `summary` says what was done. `reminders` tells a user when an update is what they need.
"""
