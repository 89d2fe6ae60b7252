"""The child process that makes models, with the tools of ORT, ONNX and PyTorch. Nothing else imports it."""
