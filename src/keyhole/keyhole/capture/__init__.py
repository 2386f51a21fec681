"""D405 frames in, closed organs out."""
