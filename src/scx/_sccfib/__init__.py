"""The information bottleneck: draw/merge passes and exact accounting."""
