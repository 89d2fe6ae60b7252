"""The measured process: the standard library, numpy and onnxruntime only, from Python 3.9 and ORT 1.17."""
