"""The open streams, and how many more would fit."""
