"""One module or package for each format. Each defines `READER`, and the registry finds it here."""
