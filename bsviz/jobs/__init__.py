"""Runs slow work in worker processes, so that the web server stays quick and free of torch."""
