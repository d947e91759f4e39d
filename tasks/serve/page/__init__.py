"""The HTML page that `fleetprof report` writes. `render.py` shows how its parts fit together."""
