"""The weighted hop. `frontier` works on plain arrays; `sparse` and `fused` put it under autograd."""
