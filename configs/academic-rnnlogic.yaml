# EM small enough to check by hand, over the 110 chains of the graph in academic-anyburl.yaml.
method: rnnlogic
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
