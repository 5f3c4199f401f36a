"""Runs attention, checks it and times it. Only `records` can be imported without torch."""
