# The acadLine case of scripts/train_drum.py. Add --rank 1 to meet the floor.
method: drum
controller: table
length: 2
rank: 2
normalize: false
epochs: 3000
learning_rate: 0.5
