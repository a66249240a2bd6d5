"""Measurements, and the failure drill. docs/performance.md has the figures and the method."""
