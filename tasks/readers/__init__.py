"""Turns a file's content into fact tables. The readers are in `formats/`, and the helpers that they share are here."""
