"""The files that users write: the cell file and scripts."""
