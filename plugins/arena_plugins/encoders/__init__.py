"""Pretrained encoders: their files, their preprocessing, their cached features and their heads."""
