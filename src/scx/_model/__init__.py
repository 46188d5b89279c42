"""What a fit leaves behind: a typed model, made of arrays, that places and explains cells."""
