# DRUM with its defaults: the published model, at three times the published learning rate.
method: drum
controller: bilstm
length: 2
rank: 3
normalize: true
batch_size: 128
learning_rate: 0.003
