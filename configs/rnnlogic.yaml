# RNNLogic with its defaults.
method: rnnlogic
