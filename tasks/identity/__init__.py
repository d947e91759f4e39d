"""Works out labels, hosts, runs and jobs from what reports and their paths state. It is a pure function."""

VERSION = 1  # Raise it when any report gets other labels or another run: datasets are then regrouped.
