"""Simulated plants, their instruments and DCS, replay, baselines and scoring."""
