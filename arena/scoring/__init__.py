"""Computes verdicts, rates and ranks from raw scores. It uses numpy and does not import torch."""
