"""The files that give a command its inputs, and take its results."""
