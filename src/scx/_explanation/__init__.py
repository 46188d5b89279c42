"""From a stored fit to explanations, for the public calls that share them."""
