# A miner small enough to check by hand, for the academic graph with two facts added to its training split:
# grandAdvisor(alice, carol) and grandAdvisor(bob, erin). It finds 14 rules.
method: anyburl
length: 2
closed_length: 2
open_length: 0
pessimism: 1
min_support: 1
identity: false
head_only: [grandAdvisor]
