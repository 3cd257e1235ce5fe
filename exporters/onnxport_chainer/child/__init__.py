"""The caller's side of the process that runs Chainer. The code that runs there is in `worker`."""
