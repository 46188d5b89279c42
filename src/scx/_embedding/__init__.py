"""What both methods start from: chosen genes, components, and a graph over the cells."""
