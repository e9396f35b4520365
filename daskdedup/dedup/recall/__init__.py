"""How far a search must reach to find its share of duplicates, and whether it did."""
