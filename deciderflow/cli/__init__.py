"""The commands: arguments in, words out."""
