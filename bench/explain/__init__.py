"""Run a model in ORT to explain it: where it runs, its intermediate tensors, and where its time goes."""
