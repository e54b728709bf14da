"""What several ops share. Nothing here is an op that users can name."""
