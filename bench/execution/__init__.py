"""Run a Plan in worker processes: start them, time blocks of calls, read outputs and traces."""
