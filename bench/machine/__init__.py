"""Topology, limits, GPUs, and the placements they allow."""
