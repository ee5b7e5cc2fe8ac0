# EM small enough to check by hand, over the 110 chains of the academic graph: see scripts/train_rnnlogic.py.
method: rnnlogic
extra_fact:
  - [alice, grandAdvisor, carol]
  - [bob, grandAdvisor, erin]
relation: [grandAdvisor]
head_only: [grandAdvisor]
length: 2
generator: table
rules: 110
warm_start: false
contribution: counted
prior_weight: 0.1
select: 4
epochs: 3
