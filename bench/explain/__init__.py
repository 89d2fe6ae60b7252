"""What ORT says of a model: where it runs, its inner tensors, and where its time goes."""
