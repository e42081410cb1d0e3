"""What the adapters for the Adversarial Robustness Toolbox (ART) have in common.

No module here imports ART at import time.
"""
