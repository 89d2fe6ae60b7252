"""ORT's C library, called by the worker in `bench/worker/c`."""
