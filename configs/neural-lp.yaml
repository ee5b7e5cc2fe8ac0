# Neural-LP with its defaults: the published model, at three times the published learning rate.
method: neural-lp
controller: lstm
length: 2
rank: 1
normalize: true
stay: false
batch_size: 128
learning_rate: 0.003
