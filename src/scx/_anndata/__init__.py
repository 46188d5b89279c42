"""The only code that reads from or writes to an AnnData."""
