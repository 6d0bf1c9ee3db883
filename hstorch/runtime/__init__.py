"""Devices, batches, threads, processes and progress."""
