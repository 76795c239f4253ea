"""asv results, and the evidence store beside them."""
