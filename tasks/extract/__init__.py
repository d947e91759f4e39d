"""Runs the readers on source files, within the limits, and stores each capture's facts as stated."""
