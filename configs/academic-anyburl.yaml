# A miner small enough to check by hand, for the academic graph. It finds 14 rules: see scripts/train_anyburl.py.
method: anyburl
extra_fact:
  - [alice, grandAdvisor, carol]
  - [bob, grandAdvisor, erin]
length: 2
closed_length: 2
open_length: 0
pessimism: 1
min_support: 1
identity: false
head_only: [grandAdvisor]
