# The grandAdvisor case of scripts/train_neural_lp.py.
method: neural-lp
controller: table
length: 2
rank: 1
normalize: false
stay: true
epochs: 3000
learning_rate: 0.5
