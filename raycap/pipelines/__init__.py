"""The jobs behind the commands, with their Ray graphs and actors."""
