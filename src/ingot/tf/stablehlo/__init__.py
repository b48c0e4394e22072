"""Reads StableHLO whose shapes are polymorphic, which jaxlib can convert only for fixed sizes."""
