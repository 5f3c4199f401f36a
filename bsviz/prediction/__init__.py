"""Predicts the forward pass's time on a calibrated card. It needs neither a GPU nor torch."""
