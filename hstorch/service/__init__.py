"""Serves models over HTTP and to watched folders, and keeps a record of their verdicts."""
