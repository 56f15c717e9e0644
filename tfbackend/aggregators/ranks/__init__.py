"""The median and the trimmed mean, by a search for the values of given ranks."""
