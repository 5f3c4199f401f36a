"""Measures the times to which `bsviz.prediction` fits its model. Only `measuring` imports torch."""
