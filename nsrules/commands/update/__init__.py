"""The `update` command: changing a model's facts and rules without retraining.

`apply` is the entry point. `inputs` reads the facts to add or remove, and `facts` applies them to the dataset. `rules`
removes and adds rules, and `summary` describes the result. `reminders` holds the warnings with which other commands
recommend an update.
"""
